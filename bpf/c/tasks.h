// The hooks on other processes and on the system.
#pragma once
#include "member.h"

enum { PTRACE_MODE_ATTACH = 2, PTRACE_MODE_NOAUDIT = 4 };

// Every new thread and process of a member is one, or is not made.
SEC("lsm/task_alloc")
int task_alloc(u64 *arguments)
{
	struct member *parent = current_member(bpf_get_current_task_btf());

	if (!parent)
		return 0;
	struct member *child = bpf_task_storage_get(&members, argument(0, task_struct), 0, STORAGE_CREATE);
	if (!child || !bpf_map_lookup_elem(&runs, &parent->run))
		return -ENOMEM;
	child->run = parent->run;
	return 0;
}

static __always_inline void aim_at_process(struct member *m, enum op op, struct task_struct *other)
{
	begin(m, op, TARGET_PROCESS);
	m->report.event.number = number_of(BPF_CORE_READ(other, signal, pids[PIDTYPE_TGID]));
}

HOOK(task_kill)
{
	struct task_struct *other = argument(0, task_struct), *self = bpf_get_current_task_btf();
	u32 flags;

	if (as_number(argument(3, cred)) || same_run(other->real_cred)) // with credentials, it comes from a driver
		return 0;
	// The run's first process group holds its supervisor, which a signal to that group passes over in silence.
	s32 aimed_at = current_call(&flags) == OP_SIGNAL ? CALL_ARGUMENT_0(current_registers()) : 1;
	if (aimed_at == -1 || (aimed_at <= 0 && BPF_CORE_READ(other, signal, pids[PIDTYPE_PGID]) == BPF_CORE_READ(self, signal, pids[PIDTYPE_PGID])))
		return -EPERM;
	aim_at_process(m, OP_SIGNAL, other);
	m->report.event.probe = (u32)arguments[2] == 0;
	return refuse(m, CAUSE_POLICY, EPERM);
}

HOOK(ptrace_access_check)
{
	struct task_struct *other = argument(0, task_struct);

	if (same_run(other->real_cred))
		return 0;
	// Merely looking is how ps lists a process. Opening one of its files is recorded by that hook.
	if ((arguments[1] & (PTRACE_MODE_ATTACH | PTRACE_MODE_NOAUDIT)) != PTRACE_MODE_ATTACH)
		return -EPERM;
	aim_at_process(m, OP_SYSCALL, other);
	return refuse(m, CAUSE_TRACE, EPERM);
}

HOOK(sb_mount)
{
	begin(m, OP_SYSCALL, TARGET_NONE);
	return refuse(m, CAUSE_MOUNT, EPERM);
}
