"use strict";
// Slices of a volume, or hemispheres that turn, on plain canvases: WebGL is often missing on remote desktops.
(async () => {
  const root = document.getElementById("viewer");
  const find = (selector) => root.querySelector(selector);
  const data = JSON.parse(find("script").textContent);
  const [select, slider, readout] = ["select", "[type=range]", "output"].map(find);
  const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowDown: [1, -1], ArrowUp: [1, 1], PageDown: [2, -1], PageUp: [2, 1] };
  const brief = (value) => String(Number(value.toPrecision(2)));
  let map, levels, ramp;

  async function unpack(text, Type) {
    const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Type(await new Response(stream).arrayBuffer());
  }

  const places = await unpack(data.places, Uint32Array);
  const valueAt = (index) => levels[places[index]] * map.step;

  function makeColourer() {
    const least = Number(slider.value);
    return (index, grey) => {
      const share = Math.max(-1, Math.min(1, valueAt(index) / map.limit));
      if (share === 0 || Math.abs(share) < least) return [grey, grey, grey];
      return ramp[Math.round(254 * (map.signed ? (share + 1) / 2 : share))];
    };
  }

  function addCanvas(width, height, shareOfRow) {
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    canvas.style.width = `${97 * shareOfRow}%`;
    return find(".views").appendChild(canvas);
  }

  function locate(event) {
    const box = event.target.getBoundingClientRect();
    const within = (share) => Math.max(0, Math.min(0.9999, share));
    return [within((event.clientX - box.left) / box.width), within((event.clientY - box.top) / box.height)];
  }

  async function showVolume() {
    const { shape } = data;
    const background = await unpack(data.background, Uint8Array);
    const indexOf = ([i, j, k]) => (i * shape[1] + j) * shape[2] + k;
    const all = [[1, 2], [0, 2], [0, 1]];
    const wide = all.filter((plane) => plane.every((axis) => shape[axis] > 3)); // a single slice has one view
    const planes = wide.length ? wide : all;
    const total = planes.reduce((sum, [across]) => sum + shape[across], 0);
    const zoom = Math.ceil(900 / total);
    const place = find("[name=place]");
    let cursor;
    const canvases = planes.map(([across, up]) => {
      const canvas = addCanvas(shape[across] * zoom, shape[up] * zoom, Math.min(shape[across] / total, (0.5 * shape[across]) / shape[up]));
      canvas.onpointerdown = canvas.onpointermove = (event) => {
        if (!event.buttons) return;
        const [x, y] = locate(event);
        cursor[across] = Math.floor(x * shape[across]);
        cursor[up] = shape[up] - 1 - Math.floor(y * shape[up]);
        draw();
      };
      return canvas;
    });

    function draw() {
      const colourAt = makeColourer();
      planes.forEach(([across, up], view) => {
        const { width, height } = canvases[view];
        const pen = canvases[view].getContext("2d");
        const voxel = [...cursor];
        for (voxel[across] = 0; voxel[across] < shape[across]; voxel[across]++) {
          for (voxel[up] = 0; voxel[up] < shape[up]; voxel[up]++) {
            pen.fillStyle = `rgb(${colourAt(indexOf(voxel), background[indexOf(voxel)] || 255)})`;
            pen.fillRect(voxel[across] * zoom, height - (voxel[up] + 1) * zoom, zoom, zoom);
          }
        }
        pen.fillStyle = "#1f293388";
        pen.fillRect(Math.floor((cursor[across] + 0.5) * zoom), 0, 1, height);
        pen.fillRect(0, Math.floor(height - (cursor[up] + 0.5) * zoom), width, 1);
      });
      const position = cursor.map((index, axis) => Math.round(data.origin[axis] + index * data.voxel));
      readout.value = `${brief(valueAt(indexOf(cursor)))} at (${position.join(", ")}) mm`;
      place.value = position.join(", ");
      place.setCustomValidity("");
    }

    function goToPeak() {
      cursor = [Math.floor(map.peak / shape[1] / shape[2]), Math.floor(map.peak / shape[2]) % shape[1], map.peak % shape[2]];
    }

    function move(axis, step) {
      cursor[axis] = Math.max(0, Math.min(shape[axis] - 1, cursor[axis] + step));
    }

    place.onchange = () => {
      const numbers = place.value.replaceAll("−", "-").match(/-?\d*\.?\d+/g) ?? [];
      const wanted = numbers.map((mm, axis) => Math.round((mm - data.origin[axis]) / data.voxel));
      if (wanted.length === 3 && wanted.every((index, axis) => index >= 0 && index < shape[axis])) {
        cursor = wanted;
        draw();
      } else {
        place.setCustomValidity("Give x, y and z in mm, within the picture.");
        place.reportValidity();
      }
    };
    return { draw, goToPeak, move };
  }

  // The nearest triangle at each pixel: its first vertex, and how squarely it faces the eye.
  function project(points, faces, size, turn, tilt) {
    const [x, y, z] = [0, 1, 2].map(() => new Float32Array(points.length / 3));
    const scale = size / 2 / 32768;
    for (let i = 0; i < x.length; i++) {
      const [right, front, top] = [0, 1, 2].map((axis) => points[3 * i + axis] * scale);
      const toward = right * Math.sin(turn) - front * Math.cos(turn);
      x[i] = size / 2 + right * Math.cos(turn) + front * Math.sin(turn);
      y[i] = size / 2 - top * Math.cos(tilt) + toward * Math.sin(tilt);
      z[i] = top * Math.sin(tilt) + toward * Math.cos(tilt);
    }
    const depth = new Float32Array(size * size).fill(-Infinity);
    const vertices = new Int32Array(size * size).fill(-1);
    const lights = new Float32Array(size * size);
    for (let face = 0; face < faces.length; face += 3) {
      const [a, b, c] = [faces[face], faces[face + 1], faces[face + 2]];
      const [ux, uy, uz, vx, vy, vz] = [x[b] - x[a], y[b] - y[a], z[b] - z[a], x[c] - x[a], y[c] - y[a], z[c] - z[a]];
      const area = ux * vy - uy * vx;
      if (!area) continue;
      const light = 0.55 + (0.45 * Math.abs(area)) / Math.hypot(uy * vz - uz * vy, uz * vx - ux * vz, area);
      for (let row = Math.ceil(Math.min(y[a], y[b], y[c])); row <= Math.max(y[a], y[b], y[c]); row++) {
        for (let column = Math.ceil(Math.min(x[a], x[b], x[c])); column <= Math.max(x[a], x[b], x[c]); column++) {
          const s = ((column - x[a]) * vy - (row - y[a]) * vx) / area;
          const t = (ux * (row - y[a]) - uy * (column - x[a])) / area;
          const pixel = row * size + column;
          if (s < 0 || t < 0 || s + t > 1 || z[a] + s * uz + t * vz <= depth[pixel]) continue;
          depth[pixel] = z[a] + s * uz + t * vz;
          vertices[pixel] = s > t && s > 1 - s - t ? b : t > 1 - s - t ? c : a;
          lights[pixel] = light;
        }
      }
    }
    return { vertices, lights };
  }

  async function showHemisphere(mesh, points, first) {
    const faces = await unpack(mesh.faces, Uint32Array);
    const size = 440;
    const canvas = addCanvas(size, size, 0.45);
    let [turn, tilt] = [((mesh.hemi === "L" ? -1 : 1) * Math.PI) / 2, 0];
    let view = project(points, faces, size, turn, tilt);

    function draw() {
      const [pen, image, colourAt] = [canvas.getContext("2d"), new ImageData(size, size), makeColourer()];
      view.vertices.forEach((vertex, pixel) => {
        if (vertex < 0) return;
        colourAt(first + vertex, 230).forEach((part, channel) => (image.data[4 * pixel + channel] = part * view.lights[pixel]));
        image.data[4 * pixel + 3] = 255;
      });
      pen.putImageData(image, 0, 0);
      pen.font = "15px sans-serif";
      pen.fillText(mesh.hemi === "L" ? "Left" : "Right", 4, 16);
    }

    function face(newTurn, newTilt) {
      [turn, tilt] = [newTurn, newTilt];
      view = project(points, faces, size, turn, tilt);
    }

    const describe = (vertex) => `${brief(valueAt(first + vertex))} at vertex ${vertex} (${mesh.hemi})`;

    // The hemisphere that holds the peak turns it to the eye.
    function goToPeak() {
      const vertex = map.peak - first;
      if (vertex < 0 || 3 * vertex >= points.length) return;
      const [right, front, top] = points.subarray(3 * vertex);
      face(Math.atan2(right, -front), Math.atan2(top, Math.hypot(right, front)));
      readout.value = describe(vertex);
    }

    const move = (axis, step) => face(turn - (axis === 0) * step * 0.2, tilt - (axis > 0) * step * 0.2);

    canvas.onpointermove = (event) => {
      if (event.buttons) {
        face(turn - event.movementX / 100, tilt + event.movementY / 100);
        draw();
      }
      const [column, row] = locate(event).map((share) => Math.floor(share * size));
      const vertex = view.vertices[row * size + column];
      readout.value = vertex < 0 ? "" : describe(vertex);
    };
    return { draw, goToPeak, move };
  }

  const views = data.meshes ? [] : [await showVolume()];
  let first = 0;
  for (const mesh of data.meshes ?? []) {
    const points = await unpack(mesh.points, Int16Array);
    views.push(await showHemisphere(mesh, points, first));
    first += points.length / 3;
  }
  data.maps.forEach(({ heading, label }, index) => select.add(new Option(`${heading}: ${label}`, index)));
  const draw = () => views.forEach((view) => view.draw());
  const goToPeak = () => {
    views.forEach((view) => view.goToPeak());
    draw();
  };
  slider.oninput = draw;
  find("[name=peak]").onclick = goToPeak;
  find(".views").onkeydown = (event) => {
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    views.forEach((view) => view.move(...STEPS[event.key]));
    draw();
  };
  select.onchange = async () => {
    const chosen = data.maps[select.value];
    const unpacked = await unpack(chosen.values, Int8Array);
    if (chosen !== data.maps[select.value]) return;
    [map, levels, ramp] = [chosen, unpacked, data.ramps[Number(chosen.signed)]];
    const key = new ImageData(new Uint8ClampedArray(ramp.flatMap((colour) => [...colour, 255])), ramp.length);
    find(".ramp").getContext("2d").putImageData(key, 0, 0);
    find(".low").textContent = brief(map.signed ? -map.limit : 0);
    find(".high").textContent = brief(map.limit);
    find(".unit").textContent = map.unit;
    slider.value = map.faintest;
    goToPeak();
  };
  await select.onchange();
})();
