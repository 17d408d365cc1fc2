package policy

// credentialsPerHome is about how many stores the two lists below name.
const credentialsPerHome = 80

// homeCredentials are stores of secrets, relative to a home folder.
var homeCredentials = []string{
	".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".pgpass", ".my.cnf", ".pki",
	".hermes/agy_profiles", ".astracode/secrets",
	// Cloud tools.
	".aws", ".azure", ".kube", ".oci", ".boto", ".s3cfg", ".vault-token", ".terraformrc",
	".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".fly/config.yml",
	// Registries.
	".npmrc", ".pypirc", ".docker/config.json", ".gem/credentials", ".m2/settings-security.xml",
	".composer/auth.json", ".huggingface/token",
	// Browsers and mail.
	".mozilla", ".thunderbird", "snap/firefox", "snap/chromium", ".var/app/org.mozilla.firefox",
	".var/app/com.google.Chrome", ".var/app/org.chromium.Chromium", ".var/app/com.brave.Browser",
	// Coding agents.
	".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".astracode/auth.json", ".hermes/auth.json",
	".hermes/.env", ".gemini/oauth_creds.json", ".gemini/.env", ".qwen/oauth_creds.json",
}

// movableCredentials lie in a folder that an environment variable can move.
// Both the usual place and the moved one are covered.
var movableCredentials = []struct {
	variable, usual string
	stores          []string
}{
	{"XDG_CONFIG_HOME", ".config", []string{
		"git/credentials", "gh", "hub", "glab-cli", "gcloud", "doctl", "hcloud", "rclone", "op", "sops/age", "netlify",
		".wrangler", "containers/auth.json", "helm/registry", "composer/auth.json", "pypoetry/auth.toml",
		"google-chrome", "chromium", "BraveSoftware", "microsoft-edge", "vivaldi", "opera", "mozilla",
		"github-copilot", "cursor/auth.json", "enforce/vault",
	}},
	{"XDG_DATA_HOME", ".local/share", []string{
		"keyrings", "kwalletd", "uv/credentials", "opencode/auth.json", "com.vercel.cli", "enforce/vault",
	}},
	{"XDG_STATE_HOME", ".local/state", []string{"enforce/vault"}},
	{"XDG_CACHE_HOME", ".cache", []string{"huggingface/token", "huggingface/stored_tokens"}},
	{"CARGO_HOME", ".cargo", []string{"credentials", "credentials.toml"}},
	{"XDG_RUNTIME_DIR", "", []string{"containers/auth.json"}},
	{"CODEX_HOME", "", []string{"auth.json"}},
	{"CLAUDE_CONFIG_DIR", "", []string{".credentials.json"}},
	{"DOCKER_CONFIG", "", []string{"config.json"}},
	{"GNUPGHOME", "", []string{"."}},
	{"GH_CONFIG_DIR", "", []string{"."}},
	{"CLOUDSDK_CONFIG", "", []string{"."}},
	{"AZURE_CONFIG_DIR", "", []string{"."}},
	{"PASSWORD_STORE_DIR", "", []string{"."}},
	{"AWS_SHARED_CREDENTIALS_FILE", "", []string{"."}},
	{"GOOGLE_APPLICATION_CREDENTIALS", "", []string{"."}},
	{"KUBECONFIG", "", []string{"."}},
	{"NETRC", "", []string{"."}},
}

// systemFolders are what the system read scope opens.
var systemFolders = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store", "/snap",
	"/proc", "/sys", "/etc/resolv.conf",
}

// sharedFolders take new entries from any run that may write.
var sharedFolders = []string{"/tmp", "/dev/shm"}

// agentFolders hold settings that tools outside the boundary act on.
var agentFolders = []string{".astracode", ".agents"}

// loginFiles are protected wherever they are, unless the run made them.
var loginFiles = []string{"auth.json", "hub_settings.json"}

// plainDevices hold nobody's data, so every run may read and write them.
var plainDevices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}

// terminalDevices lead to the caller's own terminal, or to a new one.
var terminalDevices = []string{"/dev/tty", "/dev/ptmx", "/dev/pts/ptmx"}

// sensitiveDevices are prefixes of devices that carry keystrokes, screens, memory or raw disks.
var sensitiveDevices = []string{
	"/dev/pts/", "/dev/tty", "/dev/console", "/dev/vcs", "/dev/input/", "/dev/uinput", "/dev/mem", "/dev/kmem",
	"/dev/port", "/dev/sg", "/dev/bsg/", "/dev/nvme", "/dev/ng", "/dev/mtd",
}

// publicProcessFiles are the entries of /proc/PID that every user of the machine may read.
var publicProcessFiles = []string{
	"", "task", "stat", "statm", "status", "cmdline", "comm", "cgroup", "cpuset", "limits", "loginuid", "sessionid",
	"oom_score", "oom_score_adj", "oom_adj", "mounts", "mountinfo", "children", "schedstat", "wchan", "attr", "net",
}
