// Sending an event to the collector. Whatever fails here is counted, and never changes a verdict.
#pragma once
#include "climb.h"

// A draft must stay under 8 KiB, the most that newer kernels allocate for a task.
enum { MAX_PATH = 4096, MAX_EXE = 2048, MAX_ARGUMENTS = 255, MAX_TEXT = MAX_PATH + MAX_EXE + 2 * (LIMIT_NAME + 1) };
// Once the buffer is half full, a run may add only this many events, so that its flood cannot crowd out the others.
enum { MAX_BURST = 128 };
enum { RING_UNREAD, RING_SIZE };

// A report is an event to send, with what its target is to be read from.
struct report {
	struct event event;
	struct spot spot; // for a path; for an abstract name, its address and length
};

// A draft belongs to a task, not to a processor, since a hook can be preempted.
struct draft {
	struct climb climb;
	u32 length, limit;
	struct event event;
	u8 text[MAX_TEXT + 2 * (LIMIT_NAME + 1)];
};

struct {
	__uint(type, MAP_TASK_STORAGE);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, int);
	__type(value, struct draft);
} drafts SEC(".maps");

static __always_inline void append(struct draft *d, u64 from, u64 length)
{
	u64 at = d->length;

	if (at <= MAX_TEXT && !bpf_probe_read_kernel(d->text + at, length & LIMIT_NAME, (void *)from))
		d->length += length & LIMIT_NAME;
}

static long append_name(u32 turn, struct draft **context)
{
	struct draft *d = *context;
	struct step step = {};
	enum progress progress = climb_once(&d->climb, &step);

	if (progress != CLIMB_NAME)
		return progress == CLIMB_END;
	append(d, step.name, step.length);
	u64 at = d->length++;
	if (at <= MAX_TEXT)
		d->text[at] = '/';
	return d->length >= d->limit;
}

__noinline int append_path(struct draft *d, u64 vfsmount, u64 dentry, u32 room)
{
	if (!d)
		return 0;
	u32 start = d->length;

	d->limit = start + room;
	start_climb(&d->climb, vfsmount, dentry);
	bpf_loop(MAX_CLIMB, append_name, &d, 0);
	return d->length - start;
}

// number_of returns a process's id in its own namespace, which is the one that its supervisor sees.
static __always_inline u32 number_of(struct pid *pid)
{
	u64 upid = (u64)pid + offset_in(pid, numbers) + (u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);

	return peek(upid, upid, nr);
}

static __always_inline bool send(struct report *r, struct task_struct *task)
{
	struct draft *d = bpf_task_storage_get(&drafts, task, 0, STORAGE_CREATE);

	if (!d)
		return false;
	d->event = r->event;
	d->event.time = bpf_ktime_get_boot_ns();
	d->event.pid = number_of(BPF_CORE_READ(task, signal, pids[PIDTYPE_TGID]));
	d->length = 0;
	if (r->event.target == TARGET_ABSTRACT)
		append(d, r->spot.vfsmount, r->spot.dentry);
	if (r->event.target == TARGET_PATH && append_path(d, r->spot.vfsmount, r->spot.dentry, MAX_PATH) >= 0 && !d->climb.arrived)
		d->event.target = TARGET_CUT_PATH;
	d->event.target_length = d->length;

	struct file *exe = BPF_CORE_READ(task, mm, exe_file);
	d->event.exe_length = append_path(d, (u64)BPF_CORE_READ(exe, f_path.mnt), (u64)BPF_CORE_READ(exe, f_path.dentry), MAX_EXE);

	u64 start = BPF_CORE_READ(task, mm, arg_start), arguments = BPF_CORE_READ(task, mm, arg_end) - start, length = d->length;
	if (length > MAX_TEXT)
		return false;
	if (arguments > MAX_ARGUMENTS)
		arguments = MAX_ARGUMENTS;
	barrier_var(arguments);
	arguments &= MAX_ARGUMENTS;
	// Only the summary's test for a routine attempt needs them.
	if (r->event.op == OP_CREATE && r->event.transient && !bpf_probe_read_user(d->text + length, arguments, (void *)start))
		length += arguments;
	return !bpf_ringbuf_output(&events, &d->event, sizeof(d->event) + length, 0);
}

__noinline int report(struct report *r)
{
	u64 run = r ? r->event.run : 0;
	struct tally *tally = r ? bpf_map_lookup_elem(&tallies, &run) : 0;

	if (!tally)
		return 0;
	bool crowded = bpf_ringbuf_query(&events, RING_UNREAD) > bpf_ringbuf_query(&events, RING_SIZE) / 2;
	tally->burst = crowded ? tally->burst + 1 : 0;
	if (tally->burst <= MAX_BURST && send(r, bpf_get_current_task_btf()))
		__sync_fetch_and_add(r->event.cause == CAUSE_MADE ? &tally->made : &tally->sent, 1);
	else if (r->event.cause != CAUSE_MADE)
		__sync_fetch_and_add(&tally->lost, 1);
	return 0;
}
