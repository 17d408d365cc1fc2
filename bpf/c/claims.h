// What a supervisor has declared to be its run's: the sockets that the broker
// made or bound for it, and the files that it starts with.
#pragma once
#include "origin.h"

enum { MAX_CLAIMS = 2048 };
enum { F_GETFD = 1, F_GETFL = 3 };

// A claim holds no reference. Its object is read anew at each use, and counts only while it has the same inode number.
struct claim {
	u64 object; // a struct sock, or the struct inode of a file
	u32 inode;
	u32 access; // of a file; 0 for a socket
};

struct claims {
	u64 count;
	struct claim list[MAX_CLAIMS];
};

struct {
	__uint(type, MAP_HASH);
	__uint(max_entries, 8192);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, u64);
	__type(value, struct claims);
} claims SEC(".maps");

static const struct claims no_claims SEC(".rodata.claims");

static __always_inline bool alive(struct claim *claim)
{
	u64 inode = claim->access ? claim->object : (u64)peek(sock, claim->object, sk_socket, file, f_inode);

	return inode && (u32)peek(inode, inode, i_ino) == claim->inode;
}

struct claim_search {
	struct claims *claims;
	struct claim wanted;
	u64 found; // an index plus one
};

static long find_holding(u32 index, struct claim_search *s)
{
	struct claim *claim = &s->claims->list[index % MAX_CLAIMS];

	if (claim->object != s->wanted.object || claim->inode != s->wanted.inode || (claim->access & s->wanted.access) != s->wanted.access)
		return 0;
	s->found = index + 1;
	return 1;
}

static long find_room(u32 index, struct claim_search *s)
{
	if (alive(&s->claims->list[index % MAX_CLAIMS]))
		return 0;
	s->found = index + 1;
	return 1;
}

// holds reports whether the run started with the file open, for at least this access.
static __always_inline bool holds(struct member *m, struct inode *inode, u32 access)
{
	struct claim_search search = {bpf_map_lookup_elem(&claims, &m->run), {as_number(inode), BPF_CORE_READ(inode, i_ino), access}};

	if (search.claims)
		bpf_loop(search.claims->count, find_holding, &search, 0);
	return search.found;
}

// add_claim needs no lock: a supervisor makes one claim at a time.
static __always_inline int add_claim(u64 run, struct claim claim)
{
	bpf_map_update_elem(&claims, &run, &no_claims, MAP_ONLY_IF_ABSENT);
	struct claim_search search = {bpf_map_lookup_elem(&claims, &run), claim};

	if (!search.claims)
		return -ENOMEM;
	bpf_loop(search.claims->count, find_holding, &search, 0);
	if (!search.found)
		bpf_loop(search.claims->count, find_room, &search, 0);
	u64 index = search.found ? search.found - 1 : search.claims->count;
	if (index >= MAX_CLAIMS)
		return -ENOSPC;
	search.claims->list[index] = claim;
	search.claims->count += !search.found;
	return -EALREADY;
}

// A supervisor speaks to the hooks through fcntl, so that it needs neither privileges
// nor a living service. The unused third argument names the run. EALREADY means yes.
static __always_inline int hear_supervisor(struct file *file, u32 command, u64 run)
{
	struct rules *rules = bpf_map_lookup_elem(&runs, &run);
	struct task_struct *task = bpf_get_current_task_btf();
	struct inode *inode = file->f_inode;

	if (!rules || current_member(task))
		return 0;
	u32 uid = task->cred->euid.val;
	if (uid != rules->supervisor_uid && uid != rules->uid)
		return 0;
	if (command == F_GETFL)
		return origin_in(run, rules, identify(inode)) >= ORIGIN_WORKSPACE ? -EALREADY : 0;
	if (file->f_flags & O_PATH) {
		if (inode->i_uid.val != rules->uid)
			return -EPERM;
		// Only a terminal needs to be this very run's.
		remember((struct maker){inode->i_sb->s_magic == DEVPTS_MAGIC ? run : 0, rules->workspace}, inode);
		return -EALREADY;
	}
	if ((inode->i_mode & S_IFMT) == S_IFSOCK)
		return add_claim(run, (struct claim){(u64)peek(socket, file->private_data, sk), inode->i_ino});
	u32 access = file->f_mode & (FMODE_READ | FMODE_WRITE);
	return access ? add_claim(run, (struct claim){as_number(inode), inode->i_ino, access}) : -EALREADY;
}

SEC("lsm/file_fcntl")
int file_fcntl(u64 *arguments)
{
	u32 command = arguments[1];

	if (command != F_GETFD && command != F_GETFL)
		return 0;
	return as_verdict(hear_supervisor(argument(0, file), command, arguments[2]));
}
