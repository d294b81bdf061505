name: otel-fanout check
description: Checks that the agent runs in your traces finished what they owed, and writes the report to the job's summary.

inputs:
  traces:
    description: Trace files, folders or backends, one on each line.
    required: true
  manifests:
    description: Manifest files or folders, one on each line. Without any, the check uses --auto.
    default: ""
  options:
    description: Further arguments of `otel-fanout check`, one on each line, such as --since=24h.
    default: ""

outputs:
  status:
    description: pass, fail or inconclusive. The step fails unless it is pass.
    value: ${{ steps.check.outputs.status }}

runs:
  using: composite
  steps:
    - name: Install otel-fanout
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/otel-fanout"
        "$RUNNER_TEMP/otel-fanout/bin/pip" install --quiet --disable-pip-version-check "${GITHUB_ACTION_PATH}[cli]"

    - name: Check the traces
      id: check
      shell: bash
      # The inputs reach the script as variables, so that no text in them is run as a command.
      env:
        TRACES: ${{ inputs.traces }}
        MANIFESTS: ${{ inputs.manifests }}
        OPTIONS: ${{ inputs.options }}
      run: |
        arguments=()
        while read -r line; do [[ -z $line ]] || arguments+=("--manifest=$line"); done <<< "$MANIFESTS"
        [[ ${#arguments[@]} -gt 0 ]] || arguments+=(--auto)
        while read -r line; do [[ -z $line ]] || arguments+=("$line"); done <<< "$OPTIONS"
        arguments+=(--format=markdown --)
        while read -r line; do [[ -z $line ]] || arguments+=("$line"); done <<< "$TRACES"

        code=0
        "$RUNNER_TEMP/otel-fanout/bin/otel-fanout" check "${arguments[@]}" >> "$GITHUB_STEP_SUMMARY" || code=$?
        statuses=(pass fail inconclusive)
        echo "status=${statuses[code]:-inconclusive}" >> "$GITHUB_OUTPUT"
        exit "$code"
