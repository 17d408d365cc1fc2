package broker

import (
	"bytes"
	"strconv"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// The kernel reads HeadSize bytes of a program, and follows at most MaxInterpreters #! lines.
const (
	HeadSize        = 256
	MaxInterpreters = 5
)

// exec can only be judged, never performed. Landlock holds it; this explains a refusal.
func (c *call) exec(at int, address uint64, flags int) error {
	n, err := c.resolveExisting(policy.Exec, at, address, flags&(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH))
	// A script runs the program on its #! line, which may be a script too.
	for depth := 0; err == nil && depth <= MaxInterpreters; depth++ {
		if err = c.judgeProgram(n); err != nil {
			return err
		}
		interpreter := c.interpreter(n)
		if interpreter == "" {
			break
		}
		if n, err = c.resolve(policy.Exec, unix.AT_FDCWD, interpreter, follow); err == nil && !n.exists() {
			return unix.ENOENT
		}
	}
	return proceedIf(err)
}

func (c *call) judgeProgram(n *node) error {
	if _, err := c.judge(policy.Exec, n, n.kind()); err != nil {
		return err
	}
	if n.path != "" && n.kind() == policy.File && n.stat.Mode&0o111 != 0 && !c.ruleset.Covers(n.path) {
		return c.deny(policy.Exec, n.path, policy.Decision{
			Rule:   "broker: the kernel's rules for this run do not reach the program",
			Advice: "copy it into the workspace or $TMPDIR, or start the run again",
		}, unix.EACCES)
	}
	return nil
}

func (c *call) interpreter(n *node) string {
	if n.kind() != policy.File || n.stat.Mode&0o111 == 0 {
		return ""
	}
	fd, err := c.keep(unix.Openat(c.ownFiles, strconv.Itoa(n.fd), unix.O_RDONLY|unix.O_NONBLOCK|ownFlags, 0))
	if err != nil {
		return ""
	}
	length, _ := unix.Pread(fd, c.buffer[:HeadSize], 0)
	return Interpreter(c.buffer[:max(length, 0)])
}

// Interpreter returns the program on the #! line that a file starts with, or "".
func Interpreter(head []byte) string {
	line, isScript := bytes.CutPrefix(head, []byte("#!"))
	line, _, _ = bytes.Cut(line, []byte("\n"))
	if words := bytes.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == 0 }); isScript && len(words) > 0 {
		return string(words[0])
	}
	return ""
}
