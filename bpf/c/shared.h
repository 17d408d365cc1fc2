// What the programs and the Go side both know: a run's rules, and its events.
#pragma once
#include "kernel.h"

enum op {
	OP_NONE, OP_READ, OP_EXEC, OP_WRITE, OP_CREATE, OP_DELETE, OP_RENAME, OP_TRUNCATE, OP_LINK, OP_METADATA,
	OP_CONNECT, OP_LISTEN, OP_SIGNAL, OP_SYSCALL,
};

// In the order of policy.Kind and policy.Origin.
enum kind { KIND_FILE, KIND_FOLDER, KIND_SYMLINK, KIND_SPECIAL, KIND_CHAR_DEVICE, KIND_BLOCK_DEVICE };
enum origin { ORIGIN_ABSENT, ORIGIN_FOREIGN, ORIGIN_WORKSPACE, ORIGIN_RUN };

static __always_inline enum kind kind_of(u32 mode)
{
	switch (mode & S_IFMT) {
	case S_IFDIR: return KIND_FOLDER;
	case S_IFLNK: return KIND_SYMLINK;
	case S_IFCHR: return KIND_CHAR_DEVICE;
	case S_IFBLK: return KIND_BLOCK_DEVICE;
	case S_IFIFO: case S_IFSOCK: return KIND_SPECIAL;
	}
	return KIND_FILE;
}

// kind_at is for a dentry that is known to have a file, and costs no call.
static __always_inline enum kind kind_at(struct dentry *dentry)
{
	struct inode *inode = dentry->d_inode;

	return kind_of(inode ? inode->i_mode : 0);
}

// A mark is what the rules say of a path.
enum mark {
	// These hold for everything beneath it too.
	MARK_READABLE = 1 << 0,
	MARK_WRITABLE = 1 << 1,
	MARK_HIDDEN = 1 << 2,
	MARK_PROTECTED = 1 << 3,
	MARK_RESERVED = 1 << 4, // protected, except in the run's own folders
	MARK_GIT = 1 << 5,
	MARK_OWN_FOLDER = 1 << 6,
	MARK_SOCKET = 1 << 7,
	MARK_CONTROL_SOCKET = 1 << 8,
	MARK_KERNEL = 1 << 9, // /proc and /sys
	MARK_DEVICES = 1 << 10,
	MARK_NOT_DEVICES = 1 << 11,
	MARK_READABLE_DEVICE = 1 << 12,
	MARK_WRITABLE_DEVICE = 1 << 13,
	MARK_SENSITIVE_DEVICE = 1 << 14,
	MARK_INHERITED = (1 << 15) - 1,

	MARK_PLAIN_DEVICE = 1 << 15,
	MARK_PINNED = 1 << 16,
	MARK_SHARED = 1 << 17,
	MARK_GRANT = 1 << 18, // a rule that allows writing is anchored here
	MARK_GUARD = 1 << 19, // a rule that restricts is anchored here
	MARK_ABOVE_PINNED = 1 << 20,
	MARK_ABOVE_GRANT = 1 << 21,
	MARK_ABOVE_GUARD = 1 << 22,

	// These are said of a bare name.
	MARK_LOGIN = 1 << 23,
	MARK_SETTINGS = 1 << 24, // tools look for it in every folder above their own
	MARK_THREADS = 1 << 25,  // "task", in /proc/PID
};

enum limit {
	LIMIT_DEPTH = 32, // of a rule's anchor
	LIMIT_CHUNK = 24,
	LIMIT_NAME = 255,
	LIMIT_ENDPOINTS = 64,
	LIMIT_CALLS = 512,
};

// The rules are a tree of names. Besides its root, a lookup can start at one of these lists.
enum list {
	LIST_ROOT,
	LIST_NAMES,        // of rules that hold at any depth
	LIST_FOLDED_NAMES, // the same in lower case, for rules that ignore case
	LIST_PUBLIC,       // entries of /proc/PID that anybody may read
	LIST_FIRST_NODE,
	LIST_PREFIXES = 1 << 30, // added to a node: the beginnings of names in it
};

// A name takes as many edges as it has chunks. Its last chunk ends in a zero.
struct edge {
	u32 table;
	u32 from;
	u8 chunk[LIMIT_CHUNK];
};

struct node {
	u32 id;
	u32 marks;
	u64 names; // a bit for each rule by name that starts here, or in a list of names, that has this name
	u32 shortest_prefix, longest_prefix;
};

// Addresses are IPv6, with IPv4 mapped into it.
struct endpoint {
	u32 network[4], mask[4];
	u16 port; // or 0 for any
	bool ipv4, allowed;
};

struct rules {
	u32 table; // chooses the edges, so that one update replaces all rules
	u32 supervisor_uid, uid;
	u32 endpoint_count;
	u64 workspace;
	u64 only_load; // for the canary: during an upgrade, the programs being replaced must not answer for the new ones
	u64 hidden_names, protected_names, reserved_names, git_names;
	u64 name_lengths, folded_lengths, login_lengths; // a bit for each length of such a name, modulo 64
	struct node root;
	bool full_access;
	bool brokered_changes; // the command itself may change nothing
	bool any_interface;
	struct endpoint endpoints[LIMIT_ENDPOINTS]; // the first that matches decides
};

// A call says what a system call does with the paths that it looks up.
struct call {
	u8 op;
	u8 flags_argument; // an open's flags, or sendmmsg's count; else 0
};

// A cause is why something was refused, as far as the policy cannot say.
enum cause {
	CAUSE_NONE,
	CAUSE_POLICY,
	CAUSE_SYMLINK, // the policy, about a link on the way
	CAUSE_LANDLOCK,
	CAUSE_NO_PATH,
	CAUSE_MISPLACED, // a kernel file system
	CAUSE_SETUID,
	CAUSE_MOUNT,
	CAUSE_TRACE,
	CAUSE_ROUTING,
	CAUSE_INTERFACE,
	CAUSE_BROKERED, // it should have gone to the broker
	CAUSE_MADE,     // no refusal: a new entry of a shared folder
};

enum target { TARGET_NONE, TARGET_PATH, TARGET_CUT_PATH, TARGET_ABSTRACT, TARGET_ADDRESS, TARGET_PROCESS };

// An event is followed by its target, its program and the start of its command line.
// A path has its names in reverse order, each followed by a slash.
struct event {
	u64 run;
	u64 time; // since boot
	u32 pid;
	u32 number; // the port or process aimed at
	u32 address[4];
	u16 target_length, exe_length;
	u8 op, kind, origin, cause, target;
	bool transient, probe;
};

struct tally {
	u64 sent, lost; // refusals
	u64 made;       // events of the other kind that were sent
	u64 burst; // events since the buffer was last half empty
};

struct {
	__uint(type, MAP_RING_BUFFER);
	__uint(max_entries, 16 << 20);
} events SEC(".maps");

struct {
	__uint(type, MAP_HASH);
	__uint(max_entries, 8192);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, u64);
	__type(value, struct tally);
} tallies SEC(".maps");

// The next two are for the service, after a restart. No program reads them.

// How many of a run's refusals the log has.
struct {
	__uint(type, MAP_HASH);
	__uint(max_entries, 8192);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, u64);
	__type(value, u64);
} logged SEC(".maps");

// What must not be written to a file.
struct keepsake_key { u64 run, part; };
struct {
	__uint(type, MAP_HASH);
	__uint(max_entries, 65536);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, struct keepsake_key);
	__type(value, u8[1024]);
} keepsakes SEC(".maps");

// The kernel loads these kinds of program only with a licence that is compatible with its own.
char licence[] SEC("license") = "GPL";
