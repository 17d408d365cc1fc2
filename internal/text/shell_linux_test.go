package text

import (
	"os/exec"
	"strings"
	"testing"
)

func TestShellWordsSurviveBash(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip(err)
	}
	words := []string{"", "~", "~/a", "a=~", "$HOME", "$(echo a)", "`echo a`", "{a,b}", "é 日本", "\u202e", "\\'\n\\x41"}
	for b := 1; b < 256; b++ {
		s := string([]byte{byte(b)})
		words = append(words, s, "a"+s+"f", s+"\t'")
	}
	script := `printf '%s\0'`
	for _, word := range words {
		script += " " + Shell(word)
	}
	if Visible(script) != script {
		t.Error("the words hold raw control characters")
	}
	command := exec.CommandContext(t.Context(), bash, "--norc", "-c", script)
	command.Dir = t.TempDir()
	command.Env = []string{"HOME=" + command.Dir}
	out, err := command.Output()
	got := strings.Split(string(out), "\x00")
	if err != nil || len(got) != len(words)+1 {
		t.Fatalf("bash printed %d words of %d: %v", len(got)-1, len(words), err)
	}
	for i, word := range words {
		if got[i] != word {
			t.Errorf("%q, written %s, came back as %q", word, Shell(word), got[i])
		}
	}
}
