// For a kernel that refuses hooks: passes on what Landlock itself denies to a run.
#include "report.h"

// The run of each command, by its pid. The command makes the run's Landlock domain, and the run ends with it.
struct {
	__uint(type, MAP_HASH);
	__uint(max_entries, 8192);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, u32);
	__type(value, u64);
} commands SEC(".maps");

// While a restart replaces the programs, both sets are called. The entry for pid 0 says which is to report.
volatile const u64 this_load;

static __always_inline u64 run_of(u64 domain)
{
	u32 maker = peek(landlock_hierarchy, domain, details, pid, numbers[0].nr), nobody = 0;
	u64 *run = maker ? bpf_map_lookup_elem(&commands, &maker) : 0;
	u64 *active = run ? bpf_map_lookup_elem(&commands, &nobody) : 0;

	return run && active && *active == this_load ? *run : 0;
}

// Every change goes to the broker, so Landlock is left only with reads.
SEC("raw_tp/landlock_deny_access_fs")
int denied_file(u64 *arguments)
{
	u64 run = run_of(arguments[0]), path = arguments[4];

	if (!run)
		return 0;
	struct report r = {
		.event = {.run = run, .op = OP_READ, .origin = ORIGIN_FOREIGN, .cause = CAUSE_LANDLOCK, .target = TARGET_PATH},
		.spot = {(u64)peek(path, path, mnt), (u64)peek(path, path, dentry)},
	};
	r.event.kind = kind_of(peek(dentry, r.spot.dentry, d_inode, i_mode));
	return report(&r);
}

// Only opening a process's file counts. Merely looking is how ps lists it.
SEC("raw_tp/landlock_deny_ptrace")
int denied_process(u64 *arguments)
{
	u64 run = run_of(arguments[0]), other = arguments[4];

	if (!run || !bpf_get_current_task_btf()->nameidata)
		return 0;
	struct report r = {.event = {.run = run, .op = OP_READ, .cause = CAUSE_TRACE, .target = TARGET_PROCESS}};
	r.event.number = number_of(peek(task_struct, other, signal, pids[PIDTYPE_TGID]));
	return report(&r);
}
