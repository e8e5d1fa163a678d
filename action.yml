name: dsv41sim check
description: Tests the figures and launch commands in Markdown, notebooks and claims files.
inputs:
  files:
    description: Paths or glob patterns, one a line
    default: README.md
  set:
    description: Config keys to change in the model under test, one KEY=VALUE a line
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install dsv41sim
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/dsv41sim"
        "$RUNNER_TEMP/dsv41sim/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Check
      shell: bash
      # Inputs come in as variables, so the shell splits them into lines and never runs them.
      env:
        FILES: ${{ inputs.files }}
        CHANGES: ${{ inputs.set }}
      run: |
        shopt -s globstar 2> /dev/null || true
        IFS=$'\r\n'
        files=($FILES)
        if [ ${#files[@]} -eq 0 ]; then
          echo "::error::The input files is empty. Name a file to check."
          exit 2
        fi
        set -o noglob
        options=(--format github)
        for change in $CHANGES; do options+=("--set=$change"); done
        "$RUNNER_TEMP/dsv41sim/bin/dsv41sim" check "${options[@]}" -- "${files[@]}"
