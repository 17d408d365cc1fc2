package main

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"enforce/internal/lab"
)

// terminal is the owner's interactive shell.
type terminal struct {
	*lab.Lab
	keys *os.File

	mu     sync.Mutex
	screen string
}

func newTerminal(t *testing.T) *terminal {
	l := lab.New(t)
	shell := l.Command("bash", "--norc", "-i")
	keys, err := pty.Start(shell)
	l.Must(err)
	term := &terminal{Lab: l, keys: keys}
	go func() { _, _ = io.Copy(term, keys) }() // ends with the shell
	t.Cleanup(func() {
		if _ = errors.Join(keys.Close(), shell.Wait()); t.Failed() {
			t.Logf("left on the screen: %q", term.screen)
		}
	})
	return term
}

func (term *terminal) Write(data []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.screen += string(data)
	return len(data), nil
}

// press types, waits for a text, and returns what came before it.
func (term *terminal) press(keys, want string) (before string) {
	term.T.Helper()
	_, err := term.keys.WriteString(keys)
	term.Must(err)
	term.Await("the screen shows "+want, func() (found bool) {
		term.mu.Lock()
		defer term.mu.Unlock()
		var after string
		if before, after, found = strings.Cut(term.screen, want); found {
			term.screen = after
		}
		return found
	})
	return before
}

func TestJobControl(t *testing.T) {
	for _, flags := range []string{"", "--wall 1h"} {
		term := newTerminal(t)
		term.press("enforce run "+flags+" -- sh -c 'echo up$((1+1)); read a; echo $a > f; stty size < /dev/tty; exit 3'\n", "up2")
		term.press("\x1a", "Stopped")
		term.press("echo status$?\n", "status148")
		term.Must(pty.Setsize(term.keys, &pty.Winsize{Rows: 31, Cols: 117}))
		term.press("fg\n", "exit 3'")
		term.press("typed\n", "31 117")
		term.press("echo status$? $(cat f)\n", "status3 typed")
	}
}

func TestControlCStopsALoop(t *testing.T) {
	term := newTerminal(t)
	term.press(`bash -c 'for i in 1 2; do enforce run -- sh -c "echo round$i; exec sleep 600"; done'`+"\n", "round1")
	term.press("\x03", "^C")
	if between := term.press("echo status$?\n", "status130"); strings.Contains(between, "round2") {
		t.Errorf("the loop went on: %q", between)
	}
}

func TestAShellInside(t *testing.T) {
	term := newTerminal(t)
	term.press("enforce run -- bash --norc -i\n", "bash --norc -i")
	term.press("echo in${ENFORCE_RUN:+side}; sh -c 'echo up$((1+1)); exec sleep 600'\n", "inside")
	term.press("", "up2")
	term.press("\x1a", "Stopped")
	term.press("kill -9 %1; disown -a; exit 5\n", "exit 5")
	term.Await("the run has ended", func() bool {
		log, _ := os.ReadFile(term.Home + "/.local/state/enforce/audit.jsonl")
		return strings.Contains(string(log), `"exit_code":5`)
	})
	term.press("echo status$?\n", "status5")
}

func TestFullAccessAsksFirst(t *testing.T) {
	term := newTerminal(t)
	const command = "enforce run --mode danger-full-access -- touch ~/ran; echo status$?; ls ~ | xargs echo has\n"
	term.press(command, "[y/N]")
	term.press("\n", "status125")
	term.press("", "has documents project\r")
	term.press(command, "[y/N]")
	term.press("y\n", "has documents project ran")
}
