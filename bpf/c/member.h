// Who belongs to a run, and the frame that every hook shares.
#pragma once
#include "report.h"

// The loader sets these.
volatile const u32 landlock_offset; // where Landlock keeps its domain in a task's credentials
volatile const u64 this_load;
volatile const u64 rename_count_address, mount_count_address;
volatile const struct call calls[LIMIT_CALLS];

// An identity names a file. The generation tells it from a later one with the same number.
struct identity {
	u64 inode;
	u32 device, generation;
};

// A place is what the rules say of one path.
struct place {
	u32 marks;
	u32 marks_above; // of its folder
	u64 names;       // the rules by name that hold beneath it
	bool found;      // the path leads to the caller's root

	// The entry of a shared folder that it is or lies in, if any.
	bool in_entry, is_entry, settings_entry;
	struct identity entry;

	// How far the way down the tree of rules has come.
	bool off_tree;
	u64 matched_names;
	struct node node;
};

// While all of this stays the same, a folder has the same path and the same rules.
struct folder_key {
	struct spot spot;
	u64 inode;
	u32 generation, table;
	u32 renames, mounts; // on the whole machine
};

// A member is a thread of a run. All but the first field is its room to work in.
struct member {
	u64 run;
	u64 last_vfsmount;
	u64 making; // the dentry whose new file is to be remembered as the run's
	bool making_entry;
	struct report report; // of the operation being judged
	struct place place;

	struct climb climb;
	u32 depth, table;
	u64 wanted_names;
	struct step leaf, steps[LIMIT_DEPTH]; // the topmost ones, in a ring
	struct node found;

	// Programs work through one folder after another, so the last one's place is kept.
	struct folder_key folder, kept_folder;
	struct place kept_place;
	u64 kept_names;
	u32 kept_depth;

	u64 candidate; // the mount that a search has come to
	bool descending;
	u32 verdict;
};

struct {
	__uint(type, MAP_TASK_STORAGE);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, int);
	__type(value, struct member);
} members SEC(".maps");

struct {
	__uint(type, MAP_HASH);
	__uint(max_entries, 8192);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, u64);
	__type(value, struct rules);
} runs SEC(".maps");

// A context is what the body of a loop gets.
struct context {
	struct member *m;
	struct rules *rules;
};

// domain_of tells runs apart: each has a Landlock domain of its own, and cannot make another.
static __always_inline u64 domain_of(const struct cred *cred)
{
	u64 domain = 0;

	bpf_probe_read_kernel(&domain, sizeof(domain), BPF_CORE_READ(cred, security) + landlock_offset);
	return domain;
}

static __always_inline bool same_run(const struct cred *other)
{
	u64 ours = domain_of(bpf_get_current_task_btf()->real_cred);

	return ours && ours == domain_of(other);
}

// current_member spares even the lookup for nearly everybody: no task joins a run without no_new_privs.
static __always_inline struct member *current_member(struct task_struct *task)
{
	return task->atomic_flags & NO_NEW_PRIVS ? bpf_task_storage_get(&members, task, 0, 0) : 0;
}

// on_behalf spots the kernel acting with somebody else's credentials, as overlayfs does on its layers.
static __always_inline bool on_behalf(struct task_struct *task)
{
	return task->cred != task->real_cred && domain_of(task->cred) != domain_of(task->real_cred);
}

static __always_inline struct pt_regs *current_registers(void)
{
	return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

// current_call returns what the running system call does, and the argument that the table picks.
static __always_inline enum op current_call(u32 *flags)
{
	struct pt_regs *regs = current_registers();
	u64 number = (u32)CALL_NUMBER(regs); // the kernel ignores the upper half, so we must too

	*flags = 0;
	barrier_var(number);
	if (number >= LIMIT_CALLS)
		return OP_NONE;
	u32 first = CALL_ARGUMENT_1(regs), second = CALL_ARGUMENT_2(regs), which = calls[number].flags_argument;
	if (which)
		*flags = which == 1 ? first : second;
	return calls[number].op;
}

static __always_inline void begin(struct member *m, enum op op, enum target target)
{
	m->report.event = (struct event){.run = m->run, .op = op, .target = target};
}

static __always_inline int refuse(struct member *m, enum cause cause, int error)
{
	m->report.event.cause = cause;
	report(&m->report);
	return -error;
}

// as_verdict proves to the verifier that a result is 0 or an error.
static __always_inline int as_verdict(long result)
{
	barrier_var(result);
	if (result > 0)
		return -EACCES;
	barrier_var(result);
	return result < -MAX_ERRNO ? -EACCES : result;
}

// HOOK starts the body of a hook, which runs only for members. The loader attaches
// it as lsm/NAME or as fmod_ret/security_NAME. A member whose rules are gone may do nothing.
#define HOOK(name)                                                                                      \
	static __always_inline int in_##name(struct member *m, struct rules *rules, u64 *arguments);    \
	SEC("lsm/" #name) int name(u64 *arguments)                                                      \
	{                                                                                               \
		struct task_struct *task = bpf_get_current_task_btf();                                  \
		struct member *m = current_member(task);                                                \
		if (!m || on_behalf(task))                                                              \
			return 0;                                                                       \
		struct rules *rules = bpf_map_lookup_elem(&runs, &m->run);                              \
		if (rules && rules->only_load && rules->only_load != this_load)                         \
			return 0;                                                                       \
		return rules ? as_verdict(in_##name(m, rules, arguments)) : -EACCES;                    \
	}                                                                                               \
	static __always_inline int in_##name(struct member *m, struct rules *rules, u64 *arguments)

#define argument(index, type) ((struct type *)arguments[index])
