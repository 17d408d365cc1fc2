// Reads the few kernel variables that the loader needs before it attaches anything.
#include "kernel.h"

struct symbols {
	s32 landlock_offset; // each is -1 if the kernel does not tell
	s32 preemption;
	u64 rename_lock, mount_lock; // addresses, or 0
};

static __always_inline u64 address_of(const char *name, int size)
{
	u64 address = 0;

	bpf_kallsyms_lookup_name(name, size, 0, &address);
	return address;
}

SEC("syscall")
int read_symbols(struct symbols *found)
{
	char sizes_name[] = "landlock_blob_sizes", mode_name[] = "preempt_dynamic_mode";
	u64 sizes = address_of(sizes_name, sizeof(sizes_name)), mode = address_of(mode_name, sizeof(mode_name));
	char rename_name[] = "rename_lock", mount_name[] = "mount_lock";
	s32 preemption = -1;

	// Once the kernel has started, each size has become an offset.
	found->landlock_offset = sizes ? peek(lsm_blob_sizes, sizes, lbs_cred) : -1;
	found->preemption = bpf_probe_read_kernel(&preemption, sizeof(preemption), (void *)mode) ? -1 : preemption;
	found->rename_lock = address_of(rename_name, sizeof(rename_name));
	found->mount_lock = address_of(mount_name, sizeof(mount_name));
	return 0;
}

char licence[] SEC("license") = "GPL";
