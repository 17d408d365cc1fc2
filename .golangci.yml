version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # Files that were written are closed with a check. These are the rest.
        - (*os.File).Close
        - (*os.Root).Close
        - (*enforce/audit.Writer).Close
        - (*enforce/bpf.symbolsObjects).Close
        - (*github.com/cilium/ebpf.Map).Close
        - golang.org/x/sys/unix.Close
        - os.RemoveAll
        - fmt.Fprintf(*text/tabwriter.Writer)
        - fmt.Fprintln(*text/tabwriter.Writer)
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # The policy's tests read as policies do without the package's name on every word.
      - path: (^|/)policy/.*_test\.go
        text: dot-imports
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
