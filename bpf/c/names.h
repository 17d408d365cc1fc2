// The hooks on making, removing and moving a name.
#pragma once
#include "files.h"

enum { RENAME_EXCHANGE = 2, RENAME_WHITEOUT = 4 };
enum { MAX_CHILDREN = 256 };

static __always_inline int create(struct member *m, struct rules *rules, enum kind kind, struct path *folder, struct dentry *dentry)
{
	enum cause cause = ask(m, rules, OP_CREATE, kind, folder->mnt, dentry);
	u32 flags;

	if (!cause)
		return 0;
	current_call(&flags);
	m->report.event.transient = (flags & (O_EXCL | O_ACCMODE)) == (O_EXCL | O_RDWR); // as mkstemp and lock files do
	m->making = 0;
	return refuse(m, cause, EACCES);
}

// An open with O_CREAT comes here before the kernel knows whether the file exists. If
// it does, the kernel drops our answer, and file_open judges.
HOOK(path_mknod)
{
	struct path *folder = argument(0, path);
	u32 mode = arguments[2];

	if (kernel_made(folder->dentry->d_sb->s_magic)) // nothing can be made there
		return -EACCES;
	int error = create(m, rules, kind_of(mode), folder, argument(1, dentry));
	return !error && would_make_root(m, rules, mode) ? refuse(m, CAUSE_SETUID, EPERM) : error;
}

HOOK(path_mkdir) { return create(m, rules, KIND_FOLDER, argument(0, path), argument(1, dentry)); }
HOOK(path_symlink) { return create(m, rules, KIND_SYMLINK, argument(0, path), argument(1, dentry)); }

// A link needs the right to change the file, since the new name would carry that right.
HOOK(path_link)
{
	struct dentry *from = argument(0, dentry);
	struct path *folder = argument(1, path);
	enum kind kind = kind_at(from);

	if (kind == KIND_FOLDER)
		return -EPERM;
	// A file without a name can be linked only if O_TMPFILE made it.
	enum cause cause = nameless(from) ? CAUSE_NONE : ask(m, rules, OP_LINK, kind, folder->mnt, from);
	if (cause)
		return refuse(m, cause, EXDEV); // programs then copy
	return create(m, rules, kind, folder, argument(2, dentry));
}

// The kernel calls this when a name gets its file, whether it was made or merely looked up.
SEC("lsm/d_instantiate")
int d_instantiate(u64 *arguments)
{
	struct dentry *dentry = argument(0, dentry);
	struct inode *inode = argument(1, inode);
	bool terminal = inode->i_sb->s_magic == DEVPTS_MAGIC;

	// Only a name that was already known to be absent is being made.
	if (!terminal && !dentry->d_hash.pprev)
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	if (!terminal && task->nameidata) // by an open, which file_open sees
		return 0;
	struct member *m = current_member(task);
	bool making = m && !terminal && m->making == (u64)dentry;
	struct rules *rules = m && (making || terminal) ? bpf_map_lookup_elem(&runs, &m->run) : 0;

	if (rules && making)
		made(m, rules, inode);
	else if (rules)
		remember((struct maker){m->run, rules->workspace}, inode);
	else if (terminal) // its number may have been a run's before
		forget(inode);
	return 0;
}

HOOK(path_unlink)
{
	struct dentry *dentry = argument(1, dentry);
	enum kind kind = kind_at(dentry);

	if (kind == KIND_FOLDER)
		return -EISDIR;
	enum cause cause = ask(m, rules, OP_DELETE, kind, argument(0, path)->mnt, dentry);
	m->making = 0;
	return answer(m, cause);
}

struct child_search { u64 link, end, offset; bool found; };

static long find_child(u32 turn, struct child_search *s)
{
	if (!s->link || s->link == s->end)
		return 1;
	s->found = peek(dentry, s->link - s->offset, d_inode) && peek(dentry, s->link - s->offset, d_hash.pprev);
	s->link = (u64)peek(list_head, s->link, next);
	return s->found;
}

// has_entries goes by what the kernel has cached, so it can miss some.
__noinline int has_entries(u64 folder)
{
	struct child_search search = {};

	if (bpf_core_field_exists(((struct dentry *)0)->d_children)) {
		search.link = (u64)peek(dentry, folder, d_children.first);
		search.offset = offset_in(dentry, d_sib);
	} else {
		search.link = (u64)peek(dentry___before_6_8, folder, d_subdirs.next);
		search.end = folder + offset_in(dentry___before_6_8, d_subdirs);
		search.offset = offset_in(dentry___before_6_8, d_child);
	}
	bpf_loop(MAX_CHILDREN, find_child, &search, 0);
	return search.found || peek(dentry, folder, d_inode, i_nlink) > 2;
}

HOOK(path_rmdir)
{
	struct dentry *dentry = argument(1, dentry);

	if (kind_at(dentry) != KIND_FOLDER)
		return -ENOTDIR;
	enum cause cause = ask(m, rules, OP_DELETE, KIND_FOLDER, argument(0, path)->mnt, dentry);
	m->making = 0;
	// As with rmdir -p, programs remove folders until one is not empty. That is no denial.
	return cause && has_entries(m->report.spot.dentry) ? -ENOTEMPTY : answer(m, cause);
}

// move judges a file's leaving one name and arriving at another. The kernel holds both folders locked.
static __always_inline int move(struct member *m, struct rules *rules, struct vfsmount *vfsmount, struct dentry *from, struct dentry *to)
{
	enum kind kind = kind_at(from);
	enum cause cause = ask(m, rules, OP_RENAME, kind, vfsmount, from);
	struct place left = m->place;

	m->report.event.transient = from->d_parent == to->d_parent;
	if (!cause) {
		enum op op = !inode_of(to) ? OP_CREATE : kind_of(inode_of(to, i_mode)) >= KIND_CHAR_DEVICE ? OP_DELETE : OP_WRITE;

		cause = ask(m, rules, op, kind >= KIND_CHAR_DEVICE ? KIND_SPECIAL : kind, vfsmount, to); // its new name is no device yet
	}
	if (cause)
		return refuse(m, cause, EACCES);
	if (kind == KIND_FOLDER && from != to && crosses(rules, &left, &m->place))
		return -EXDEV; // programs then copy, and each file is judged
	// No hook follows a rename. If it fails, the run has gained nothing that it could not by moving the file there and back.
	if (inode_of(from, i_uid.val) == rules->uid)
		made(m, rules, inode_of(from));
	return 0;
}

HOOK(path_rename)
{
	struct vfsmount *vfsmount = argument(0, path)->mnt;
	struct dentry *from = argument(1, dentry), *to = argument(3, dentry);
	u32 flags = arguments[4];
	int error = flags & RENAME_WHITEOUT ? -EINVAL : move(m, rules, vfsmount, from, to);

	if (!error && flags & RENAME_EXCHANGE)
		error = move(m, rules, vfsmount, to, from);
	m->making = 0;
	return error;
}
