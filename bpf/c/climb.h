// Going from a file up to the caller's root folder, across mounts.
#pragma once
#include "shared.h"

// MAX_CLIMB is twice the names that fit in the longest path that a program can give.
enum { MAX_CLIMB = 4096 };

// A spot is a struct path, as numbers.
struct spot { u64 vfsmount, dentry; };

struct step {
	u64 dentry, name;
	u32 length, sequence;
};

struct climb {
	struct spot at, top;
	u64 mount_root, top_mount_root;
	bool arrived;
};

enum progress { CLIMB_NAME, CLIMB_MOUNT, CLIMB_END };

static __always_inline u64 root_of(struct climb *c, u64 vfsmount)
{
	return vfsmount == c->top.vfsmount ? c->top_mount_root : (u64)peek(vfsmount, vfsmount, mnt_root);
}

static __always_inline void start_climb(struct climb *c, u64 vfsmount, u64 dentry)
{
	struct fs_struct *fs = bpf_get_current_task_btf()->fs;

	c->at = (struct spot){vfsmount, dentry};
	c->top = (struct spot){(u64)fs->root.mnt, (u64)fs->root.dentry};
	c->top_mount_root = (u64)fs->root.mnt->mnt_root;
	c->mount_root = root_of(c, vfsmount);
	c->arrived = false;
}

// climb_once takes no lock. A run cannot move anything between places with
// different rules, so whichever side of its rename we see gives the same answer.
static __always_inline enum progress climb_once(struct climb *c, struct step *step)
{
	u64 head[7]; // the fields that we need lie together, so one read fetches them
	struct dentry *dentry = (void *)head;
	struct mount *mount = (void *)head;

	if (c->at.dentry == c->top.dentry && c->at.vfsmount == c->top.vfsmount) {
		c->arrived = true;
		return CLIMB_END;
	}
	if (c->at.dentry == c->mount_root) {
		u64 self = c->at.vfsmount - offset_in(mount, mnt);

		if (bpf_probe_read_kernel(head, sizeof(head), (void *)self) || (u64)mount->mnt_parent == self)
			return CLIMB_END;
		c->at = (struct spot){(u64)mount->mnt_parent + offset_in(mount, mnt), (u64)mount->mnt_mountpoint};
		c->mount_root = root_of(c, c->at.vfsmount);
		return CLIMB_MOUNT;
	}
	if (bpf_probe_read_kernel(head, sizeof(head), (void *)c->at.dentry) || (u64)dentry->d_parent == c->at.dentry)
		return CLIMB_END;
	*step = (struct step){c->at.dentry, (u64)dentry->d_name.name, dentry->d_name.len, dentry->d_seq.seqcount.sequence};
	c->at.dentry = (u64)dentry->d_parent;
	return CLIMB_NAME;
}
