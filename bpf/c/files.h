// The hooks on opening a file and changing its attributes.
#pragma once
#include "claims.h"
#include "mounts.h"

enum { ATTR_TIMES_SET = 1 << 16, ATTR_TOUCH = 1 << 17 };

// The hook on times has gained a first argument, in different versions for the two entry points.
volatile const bool setattr_has_idmap;

static __always_inline void aim(struct member *m, enum op op, enum kind kind, struct vfsmount *vfsmount, struct dentry *dentry)
{
	begin(m, op, TARGET_PATH);
	m->report.event.kind = kind;
	m->report.event.origin = op == OP_CREATE ? ORIGIN_ABSENT : ORIGIN_FOREIGN;
	m->report.spot = (struct spot){(u64)vfsmount, (u64)dentry};

	struct dentry *folder = dentry->d_parent;
	m->leaf = (struct step){(u64)dentry, (u64)dentry->d_name.name, dentry->d_name.len, dentry->d_seq.seqcount.sequence};
	m->folder.spot.dentry = folder == dentry ? 0 : (u64)folder;
	m->folder.inode = folder->d_inode->i_ino, m->folder.generation = folder->d_inode->i_generation;
}

static __always_inline enum cause ask(struct member *m, struct rules *rules, enum op op, enum kind kind, struct vfsmount *vfsmount,
				      struct dentry *dentry)
{
	aim(m, op, kind, vfsmount, dentry);
	if (op != OP_READ && op != OP_EXEC)
		m->last_vfsmount = (u64)vfsmount;
	return decide(m, rules, dentry->d_sb->s_magic);
}

static __always_inline int answer(struct member *m, enum cause cause)
{
	return cause ? refuse(m, cause, EACCES) : 0;
}

// made notes the file that the last decision allowed, once it exists.
static __always_inline void made(struct member *m, struct rules *rules, struct inode *inode)
{
	if (!m->making)
		return;
	m->making = 0;
	remember((struct maker){m->run, rules->workspace}, inode);
	if (m->making_entry)
		refuse(m, CAUSE_MADE, 0);
}

// pathless spots pipes, sockets and the like. Only a descriptor that the run already holds leads to them.
static __always_inline bool pathless(struct vfsmount *vfsmount)
{
	return vfsmount->mnt_flags & MNT_INTERNAL;
}

// would_make_root spots a mode that would leave a program that makes others root.
static __always_inline bool would_make_root(struct member *m, struct rules *rules, u32 mode)
{
	return rules->uid == 0 && mode & (S_ISUID | S_ISGID) && m->report.event.kind == KIND_FILE;
}

static __always_inline bool nameless(struct dentry *dentry)
{
	return !inode_of(dentry, i_nlink) && !dentry->d_hash.pprev; // some file systems count no links at all
}

// The kernel opens a program, its interpreters and its loader through this hook too.
HOOK(file_open)
{
	struct file *file = argument(0, file);
	struct dentry *dentry = file->f_path.dentry;
	struct inode *inode = file->f_inode;
	u32 flags = file->f_flags;

	if (file->f_mode & FMODE_CREATED) { // path_mknod has judged it
		made(m, rules, inode);
		return 0;
	}
	if (pathless(file->f_path.mnt))
		return 0;
	enum op op = flags & O_TMPFILE ? OP_CREATE : flags & (O_ACCMODE | O_TRUNC) ? OP_WRITE : flags & O_EXEC ? OP_EXEC : OP_READ;
	enum cause cause = ask(m, rules, op, kind_of(inode->i_mode), file->f_path.mnt, dentry);

	if (!cause && op == OP_CREATE) {
		if (would_make_root(m, rules, inode->i_mode))
			return refuse(m, CAUSE_SETUID, EPERM);
		m->making_entry = false;
		made(m, rules, inode);
	}
	// /dev/stdout may lead anywhere, and gives nothing that the descriptor does not.
	u32 access = (file->f_mode & FMODE_READ) | (op == OP_WRITE ? FMODE_WRITE : 0);
	if (cause && (op == OP_READ || op == OP_WRITE) && m->report.event.kind != KIND_FOLDER && holds(m, inode, access))
		return 0;
	return answer(m, cause);
}

// A guarded name guards what it leads to. This is policy.Rules.Through.
HOOK(inode_follow_link)
{
	struct dentry *link = argument(0, dentry);
	u32 flags;
	enum op op = current_call(&flags);

	if (op == OP_NONE || op == OP_SIGNAL || (op == OP_READ && flags & O_PATH))
		return 0;
	if (op == OP_READ && flags & (O_ACCMODE | O_TRUNC))
		op = OP_WRITE;
	struct vfsmount *vfsmount = bpf_get_current_task_btf()->nameidata->path.mnt;
	aim(m, op, KIND_SYMLINK, vfsmount, link);
	locate(m, rules);

	u32 marks = m->place.marks;
	bool refused = marks & MARK_HIDDEN;
	if (!m->place.found) // whatever it leads to is still judged
		return 0;
	if (marks & MARK_KERNEL)
		refused |= decide_process(m, OP_READ, link->d_sb->s_magic) == CAUSE_POLICY;
	else if (op != OP_READ && op != OP_EXEC && op != OP_CONNECT)
		refused |= protected(marks) || in_git(marks) ||
			   (!(marks & MARK_OWN_FOLDER) && is_login(m, rules) && target_origin(m, rules) == ORIGIN_FOREIGN);
	return refused ? refuse(m, CAUSE_SYMLINK, EACCES) : 0;
}

// A file without a name is nobody else's, and the run's terminal is its own.
static __always_inline bool own_anyway(struct member *m, struct dentry *dentry)
{
	return nameless(dentry) || (dentry->d_sb->s_magic == DEVPTS_MAGIC && holds(m, inode_of(dentry), FMODE_WRITE));
}

static __always_inline int change_metadata(struct member *m, struct rules *rules, struct path *path)
{
	struct dentry *dentry = path->dentry;

	if (pathless(path->mnt))
		return 0;
	enum cause cause = ask(m, rules, OP_METADATA, kind_at(dentry), path->mnt, dentry);
	return cause && !own_anyway(m, dentry) ? refuse(m, cause, EACCES) : 0;
}

HOOK(path_chmod)
{
	m->report.event.kind = KIND_SPECIAL; // if it has no path
	int error = change_metadata(m, rules, argument(0, path));

	return !error && would_make_root(m, rules, arguments[1]) ? refuse(m, CAUSE_SETUID, EPERM) : error;
}

HOOK(path_chown)
{
	return change_metadata(m, rules, argument(0, path));
}

// Opening with O_TRUNC has been judged already, and ftruncate needs a file that is open for writing.
HOOK(path_truncate)
{
	struct path *path = argument(0, path);
	u32 flags;
	enum op call = current_call(&flags);

	if (call == OP_READ || call == OP_WRITE || pathless(path->mnt))
		return 0;
	return answer(m, ask(m, rules, OP_TRUNCATE, KIND_FILE, path->mnt, path->dentry));
}

static __always_inline int change_inode(struct member *m, struct rules *rules, enum op op, struct dentry *dentry)
{
	if (dentry->d_sb->s_flags & SB_KERNMOUNT && dentry->d_parent == dentry && kind_at(dentry) != KIND_FOLDER)
		return 0; // pathless
	aim(m, op, kind_at(dentry), 0, dentry);
	enum cause cause = decide_anywhere(m, rules, dentry->d_sb->s_magic);
	return cause && !own_anyway(m, dentry) ? refuse(m, cause, EACCES) : 0;
}

static __always_inline int change_times(struct member *m, struct rules *rules, struct dentry *dentry, struct iattr *change)
{
	if (!(change->ia_valid & (ATTR_TIMES_SET | ATTR_TOUCH)))
		return 0; // another hook has judged it
	bool touches_device = change->ia_valid & ATTR_TOUCH && kind_at(dentry) == KIND_CHAR_DEVICE;
	return change_inode(m, rules, touches_device ? OP_WRITE : OP_METADATA, dentry);
}

HOOK(inode_setattr)
{
	struct dentry *dentry;
	struct iattr *change;

	// The barriers keep the compiler from indexing the arguments by a variable, which the verifier refuses.
	if (setattr_has_idmap) {
		dentry = argument(1, dentry), change = argument(2, iattr);
		asm volatile("# with");
	} else {
		dentry = argument(0, dentry), change = argument(1, iattr);
		asm volatile("# without");
	}
	return change_times(m, rules, dentry, change);
}

HOOK(inode_setxattr) { return change_inode(m, rules, OP_METADATA, argument(1, dentry)); }
HOOK(inode_removexattr) { return change_inode(m, rules, OP_METADATA, argument(1, dentry)); }
HOOK(inode_set_acl) { return change_inode(m, rules, OP_METADATA, argument(1, dentry)); }
HOOK(inode_remove_acl) { return change_inode(m, rules, OP_METADATA, argument(1, dentry)); }
