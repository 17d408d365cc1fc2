package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"enforce/policy"
	"enforce/sandbox"
)

// The command may write in its workspace, but not beside it.
func ExampleRun() {
	folder, err := os.MkdirTemp("", "example-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	if err = os.Mkdir(folder+"/workspace", 0o700); err != nil {
		log.Print(err)
		return
	}

	result, err := sandbox.Run(context.Background(), sandbox.Spec{
		Command:   []string{"sh", "-c", "touch inside && echo made; touch ../outside || echo refused"},
		Policy:    policy.Policy{Limits: policy.Limits{Wall: policy.Duration(time.Minute)}},
		Workspace: folder + "/workspace",
		Env:       []string{"HOME=" + folder}, // the log and the cache go there
		Stdout:    os.Stdout,
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(result.Status, result.ExitCode, "denials:", result.Denials)
	// Output:
	// made
	// refused
	// exit 0 denials: 1
}
