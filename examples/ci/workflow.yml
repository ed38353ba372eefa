# For GitHub Actions, on a runner that has edgeval and the two models' files.
name: model gate
on: pull_request
jobs:
  gate:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: examples/ci/gate.sh examples/tasks.jsonl "$HOME/released.gguf" "$HOME/candidate.gguf" --temperature 0
      - run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
        if: always()
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: junit.xml
