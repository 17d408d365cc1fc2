// Some hooks are told the file but not the mount that it was reached through.
// The operation is then allowed if any of the caller's mounts gives the file a
// path that allows it, since the caller could have used that path.
#pragma once
#include "decide.h"

enum { MAX_MOUNT_VISITS = 1 << 18 };

struct mount_search {
	struct member *m;
	struct rules *rules;
	u64 superblock, magic;
};

// try_mount reports whether the mount allows the operation.
static __always_inline bool try_mount(struct mount_search *s, u64 vfsmount)
{
	struct member *m = s->m;

	if (m->report.event.op != OP_CONNECT && peek(vfsmount, vfsmount, mnt_flags) & MNT_READONLY)
		return false;
	m->report.spot.vfsmount = vfsmount;
	u32 cause = decide(m, s->rules, s->magic);
	if (cause == CAUSE_NONE || (m->verdict == CAUSE_NO_PATH && cause != CAUSE_NO_PATH))
		m->verdict = cause, m->last_vfsmount = vfsmount;
	return cause == CAUSE_NONE;
}

// visit goes through the tree of mounts: down to a first child, else on to a sibling, else up.
static long visit(u32 turn, struct mount_search *s)
{
	struct member *m = s->m;
	u64 mount = m->candidate, next;

	if (m->descending) {
		if ((u64)peek(mount, mount, mnt.mnt_sb) == s->superblock && try_mount(s, mount + offset_in(mount, mnt)))
			return 1;
		next = (u64)peek(mount, mount, mnt_mounts.next);
		if (next != mount + offset_in(mount, mnt_mounts)) {
			m->candidate = next - offset_in(mount, mnt_child);
			return !next;
		}
	}
	u64 parent = (u64)peek(mount, mount, mnt_parent);
	next = (u64)peek(mount, mount, mnt_child.next);
	m->descending = next != parent + offset_in(mount, mnt_mounts);
	m->candidate = m->descending ? next - offset_in(mount, mnt_child) : parent;
	return !next || parent == mount;
}

// decide_anywhere is decide for a spot without its mount, which it fills in.
__noinline int decide_anywhere(struct member *m, struct rules *rules, u64 magic)
{
	if (!m || !rules)
		return CAUSE_NO_PATH;
	struct mount_search search = {m, rules, 0, magic};

	m->verdict = CAUSE_NO_PATH;
	// The last mount used may be gone, or of another file system. Then no climb from it arrives.
	if (!try_mount(&search, m->last_vfsmount)) {
		search.superblock = (u64)peek(dentry, m->report.spot.dentry, d_sb);
		m->candidate = as_number(bpf_get_current_task_btf()->fs->root.mnt) - offset_in(mount, mnt);
		m->descending = true;
		bpf_loop(MAX_MOUNT_VISITS, visit, &search, 0);
	}
	m->report.spot.vfsmount = m->last_vfsmount;
	return m->verdict;
}
