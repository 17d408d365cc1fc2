// The twin of policy.Rules.Decide, for files. A property test holds the two together.
#pragma once
#include "locate.h"

enum { UNDECIDED = -1 };

static __always_inline enum cause allow_if(bool allowed)
{
	return allowed ? CAUSE_NONE : CAUSE_POLICY;
}

// decide_process judges what lies in /proc/PID, and a second mount of a kernel file system.
__noinline int decide_process(struct member *m, u32 op, u64 magic)
{
	if (!m)
		return CAUSE_NO_PATH;
	bool reads = op == OP_READ || op == OP_EXEC;

	if (!(m->place.marks & MARK_KERNEL))
		return op == OP_READ && (magic != PROC_MAGIC || m->report.event.kind == KIND_FOLDER) ? UNDECIDED : CAUSE_MISPLACED;
	u64 inode = (u64)peek(dentry, m->report.spot.dentry, d_inode);
	struct pid *pid = magic == PROC_MAGIC && inode ? peek(proc_inode, inode - offset_in(proc_inode, vfs_inode), pid) : 0;
	if (!pid)
		return UNDECIDED;
	u64 task = (u64)BPF_CORE_READ(pid, tasks[0].first) - offset_in(task_struct, pid_links);
	if (same_run(peek(task_struct, task, real_cred))) {
		m->report.event.origin = ORIGIN_RUN;
		return allow_if(reads || op == OP_WRITE);
	}
	for (u32 entry = 2; reads && entry <= 4; entry += 2) { // /proc/PID/ENTRY, then /proc/PID/task/TID/ENTRY
		if (m->depth <= entry)
			return CAUSE_NONE;
		if (!find(m, LIST_PUBLIC, step_at(m, entry)->name, step_at(m, entry)->length))
			break;
		if (!(m->found.marks & MARK_THREADS))
			return CAUSE_NONE;
	}
	return CAUSE_POLICY;
}

static __always_inline enum cause decide_device(struct member *m, struct rules *rules, u32 op)
{
	u32 marks = m->place.marks;
	bool opens = op == OP_READ || op == OP_WRITE;

	if (opens && marks & MARK_PLAIN_DEVICE)
		return CAUSE_NONE;
	if ((opens || op == OP_METADATA) && target_origin(m, rules) == ORIGIN_RUN)
		return CAUSE_NONE;
	if (!opens || (op == OP_WRITE && marks & MARK_PROTECTED))
		return CAUSE_POLICY;
	return allow_if(marks & MARK_WRITABLE_DEVICE || (op == OP_READ && marks & MARK_READABLE_DEVICE) ||
			(rules->full_access && !(marks & MARK_SENSITIVE_DEVICE)));
}

static __always_inline bool makes_symlink(struct event *q)
{
	return q->kind == KIND_SYMLINK && (q->op == OP_CREATE || q->op == OP_WRITE);
}

static __always_inline bool protected(u32 marks)
{
	return marks & MARK_PROTECTED || (marks & (MARK_RESERVED | MARK_OWN_FOLDER)) == MARK_RESERVED;
}

static __always_inline bool in_git(u32 marks)
{
	return (marks & (MARK_GIT | MARK_OWN_FOLDER)) == MARK_GIT;
}

static __always_inline bool is_login(struct member *m, struct rules *rules)
{
	return find_folded(m, rules->login_lengths, &m->leaf) && m->found.marks & MARK_LOGIN;
}

__noinline int writable(struct member *m, struct rules *rules)
{
	if (!m || !rules)
		return false;
	struct event *q = &m->report.event;
	struct place *place = &m->place;

	if (place->marks & MARK_GRANT && makes_symlink(q))
		return place->marks_above & MARK_WRITABLE;
	if (place->marks & MARK_WRITABLE)
		return true;
	if (!place->in_entry)
		return place->marks & MARK_ABOVE_GRANT && q->op == OP_CREATE && q->kind == KIND_FOLDER;
	if (place->settings_entry)
		return false;
	return (place->is_entry && q->op == OP_CREATE) || entry_origin(m, rules) >= ORIGIN_WORKSPACE;
}

__noinline int decide_change(struct member *m, struct rules *rules)
{
	if (!m || !rules)
		return CAUSE_NO_PATH;
	struct event *q = &m->report.event;
	u32 marks = m->place.marks;

	m->making = 0;
	m->making_entry = m->place.is_entry;
	if ((marks & MARK_PINNED && q->op != OP_METADATA) || protected(marks) || in_git(marks))
		return CAUSE_POLICY;
	if (q->op == OP_RENAME && marks & (MARK_ABOVE_PINNED | MARK_ABOVE_GUARD))
		return CAUSE_POLICY;
	if ((makes_symlink(q) && marks & (MARK_GUARD | MARK_ABOVE_GUARD)) || !writable(m, rules))
		return CAUSE_POLICY;
	if (m->place.is_entry) // even under a grant, since the supervisor counts shared memory
		m->making = m->report.spot.dentry;
	if (marks & MARK_OWN_FOLDER || q->kind == KIND_FOLDER || !is_login(m, rules))
		return CAUSE_NONE;
	m->making = m->report.spot.dentry;
	return allow_if(q->op == OP_CREATE || target_origin(m, rules) == ORIGIN_RUN);
}

static __always_inline bool kernel_made(u64 magic)
{
	return magic == PROC_MAGIC || magic == SYSFS_MAGIC || magic == CGROUP_MAGIC || magic == CGROUP2_MAGIC;
}

// decide judges the operation in m->report. magic is that of its file system.
__noinline int decide(struct member *m, struct rules *rules, u64 magic)
{
	if (!m || !rules)
		return CAUSE_NO_PATH;
	locate(m, rules);
	u32 marks = m->place.marks, op = m->report.event.op, kind = m->report.event.kind;
	bool reads = op == OP_READ || op == OP_EXEC;
	bool in_devices = (marks & (MARK_DEVICES | MARK_NOT_DEVICES)) == MARK_DEVICES;

	if (!m->place.found)
		return CAUSE_NO_PATH;
	if (marks & MARK_HIDDEN)
		return CAUSE_POLICY;
	if (op == OP_CONNECT)
		return allow_if((marks & (MARK_SOCKET | MARK_CONTROL_SOCKET)) == MARK_SOCKET);
	if (!reads && rules->brokered_changes)
		return CAUSE_BROKERED;
	if (kind == KIND_CHAR_DEVICE && in_devices)
		return decide_device(m, rules, op);
	if (kind >= KIND_CHAR_DEVICE && (reads || op == OP_WRITE))
		return CAUSE_POLICY;
	int cause = kernel_made(magic) ? decide_process(m, op, magic) : UNDECIDED;
	if (cause != UNDECIDED)
		return cause;
	if (reads)
		return allow_if(marks & (MARK_READABLE | MARK_WRITABLE) || (m->place.in_entry && entry_origin(m, rules) >= ORIGIN_WORKSPACE));
	return in_devices || marks & MARK_KERNEL ? CAUSE_POLICY : decide_change(m, rules);
}

// crosses is policy.Rules.Crosses for a folder whose two names may both be changed.
static __always_inline bool crosses(struct rules *rules, struct place *from, struct place *to)
{
	u64 compared = from->marks & MARK_OWN_FOLDER ? rules->hidden_names | rules->protected_names : ~0ull;

	return (from->marks ^ to->marks) & MARK_OWN_FOLDER || (from->names ^ to->names) & compared || to->marks & MARK_ABOVE_GUARD ||
	       (to->marks & (MARK_WRITABLE | MARK_ABOVE_GRANT)) == MARK_ABOVE_GRANT;
}
