"""The last stage: summaries of what applies to this call, and a page for each."""
