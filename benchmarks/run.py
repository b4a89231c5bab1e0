"""Every benchmark, each in a process of its own. Those on real data need BIDS_DECODE_DATA."""

import argparse
import os
import platform
import subprocess
import sys

ON_CPU = [
    *("pipeline_signals", "pipeline_participant", "pipeline_scaling", "pipeline_features"),
    *("pipeline_questions", "report_speed"),
    *("networks_speed", "networks_recovery", "networks_decoding", "networks_rest"),
    *(
        "sequence_speed",
        "sequence_accuracy",
        "sequence_studies",
        "sequence_denoising",
        "sequence_no_task",
        "networks_trust",
        "trials_accuracy",
        "trials_null",
        "trials_speed",
        "trials_designs",
        "where_searchlight",
        "where_null",
        "where_within",
        "targets_accuracy",
        "targets_null",
        "attention_cpu",
        "attention_simulated",
        "attention_few",
        "attention_real",
    ),
]
ON_GPU = ["networks_gpu", "where_gpu", "sequence_speed", "attention_gpu", "pipeline_gpu"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only those whose names start like this")
    parser.add_argument("--gpu", action="store_true", help="those that compare the GPU with the CPU")
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that they run")
    options = parser.parse_args()
    threads = {} if options.gpu else dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} CPUs", flush=True)
    failed = []
    for name in ON_GPU if options.gpu else ON_CPU:
        if name.startswith(tuple(options.names) or ""):
            print(f"\n=== {name}", flush=True)
            command = [sys.executable, "-m", f"benchmarks.{name}", *["--quick"] * options.quick]
            if subprocess.run(command, env=os.environ | threads).returncode:
                failed.append(name)
    return f"These did not finish: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
