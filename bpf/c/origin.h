// Who made a file: this run, a run of this workspace, or somebody else.
#pragma once
#include "member.h"

// An identity is one name of a file. The generation tells it from a later file with the same number.
struct identity {
	u64 inode;
	u32 device, generation;
	u8 name[16];
};

struct maker { u64 run, workspace; };

// What is pushed out counts as somebody else's, which only takes rights away.
struct {
	__uint(type, MAP_LRU_HASH);
	__uint(max_entries, 32768);
	__type(key, struct identity);
	__type(value, struct maker);
} makers SEC(".maps");

// identify describes the inode under the dentry's name, which it may be about to get.
__noinline int identify(struct identity *id, u64 inode, u64 dentry)
{
	if (!id)
		return 0;
	u64 length = peek(dentry, dentry, d_name.len);

	*id = (struct identity){peek(inode, inode, i_ino), peek(inode, inode, i_sb, s_dev), peek(inode, inode, i_generation)};
	barrier_var(length);
	if (length > sizeof(id->name))
		length = sizeof(id->name);
	return bpf_probe_read_kernel(id->name, length, peek(dentry, dentry, d_name.name));
}

static __always_inline enum origin origin_in(u64 run, struct rules *rules, u64 dentry)
{
	struct identity id = {};
	u64 inode = (u64)peek(dentry, dentry, d_inode);

	if (!inode)
		return ORIGIN_ABSENT;
	identify(&id, inode, dentry);
	struct maker *maker = bpf_map_lookup_elem(&makers, &id);
	if (!maker || maker->workspace != rules->workspace)
		return ORIGIN_FOREIGN;
	return maker->run == run ? ORIGIN_RUN : ORIGIN_WORKSPACE;
}

// origin_of also puts the answer on record, for the explanation.
__noinline int origin_of(struct member *m, struct rules *rules, u64 dentry)
{
	return m && rules ? m->report.event.origin = origin_in(m->run, rules, dentry) : ORIGIN_FOREIGN;
}

static __always_inline void remember(struct maker maker, struct inode *inode, struct dentry *dentry)
{
	struct identity id = {};

	identify(&id, as_number(inode), as_number(dentry));
	bpf_map_update_elem(&makers, &id, &maker, 0);
}

static __always_inline int forget(struct inode *inode, struct dentry *dentry)
{
	struct identity id = {};

	identify(&id, as_number(inode), as_number(dentry));
	bpf_map_delete_elem(&makers, &id);
	return 0;
}
