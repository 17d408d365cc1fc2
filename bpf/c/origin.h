// Who made a file: this run, a run of this workspace, or somebody else.
#pragma once
#include "member.h"

struct maker { u64 run, workspace; };

// What is pushed out counts as somebody else's, which only takes rights away.
struct {
	__uint(type, MAP_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, struct identity);
	__type(value, struct maker);
} makers SEC(".maps");

static __always_inline struct identity identify(struct inode *inode)
{
	return (struct identity){BPF_CORE_READ(inode, i_ino), BPF_CORE_READ(inode, i_sb, s_dev), BPF_CORE_READ(inode, i_generation)};
}

static __always_inline enum origin origin_in(u64 run, struct rules *rules, struct identity id)
{
	if (!id.device)
		return ORIGIN_ABSENT;
	struct maker *maker = bpf_map_lookup_elem(&makers, &id);
	if (!maker || maker->workspace != rules->workspace)
		return ORIGIN_FOREIGN;
	return maker->run == run ? ORIGIN_RUN : ORIGIN_WORKSPACE;
}

// target_origin and entry_origin also put their answer on record, for the explanation.
__noinline int target_origin(struct member *m, struct rules *rules)
{
	if (!m || !rules)
		return ORIGIN_FOREIGN;
	return m->report.event.origin = origin_in(m->run, rules, identify(peek(dentry, m->report.spot.dentry, d_inode)));
}

static __always_inline enum origin entry_origin(struct member *m, struct rules *rules)
{
	return m->report.event.origin = origin_in(m->run, rules, m->place.entry);
}

static __always_inline void remember(struct maker maker, struct inode *inode)
{
	struct identity id = identify(inode);

	bpf_map_update_elem(&makers, &id, &maker, 0);
}

static __always_inline void forget(struct inode *inode)
{
	struct identity id = {inode->i_ino, inode->i_sb->s_dev, inode->i_generation};

	if (bpf_map_lookup_elem(&makers, &id)) // which takes no lock
		bpf_map_delete_elem(&makers, &id);
}

// Without generations, as on overlayfs, the next file with this number would pass for this one.
SEC("lsm/inode_free_security")
int inode_free_security(u64 *arguments)
{
	if (!argument(0, inode)->i_nlink)
		forget(argument(0, inode));
	return 0;
}
