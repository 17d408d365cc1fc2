// The parts of the kernel's types that the programs use. The loader finds each
// field's real offset in the running kernel's BTF.
#pragma once

typedef unsigned char u8, __u8;
typedef unsigned short u16, __u16, __be16;
typedef unsigned int u32, __u32, __be32, __wsum;
typedef unsigned long long u64, __u64;
typedef short __s16;
typedef int s32, __s32;
typedef long long s64, __s64;
typedef _Bool bool;
enum { false, true };

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head { struct list_head *next; };
struct hlist_node { struct hlist_node *next; };
struct hlist_head { struct hlist_node *first; };
struct hlist_bl_node { struct hlist_bl_node **pprev; };
struct qstr { u32 len; const unsigned char *name; };
typedef struct { u32 val; } kuid_t;
struct seqcount { unsigned sequence; };
struct seqcount_spinlock { struct seqcount seqcount; };

struct super_block { u32 s_dev; unsigned long s_flags, s_magic; };
struct inode {
	u16 i_mode;
	kuid_t i_uid;
	struct super_block *i_sb;
	unsigned long i_ino;
	unsigned i_nlink;
	u32 i_generation;
	struct hlist_head i_dentry;
};
struct dentry {
	struct seqcount_spinlock d_seq;
	struct hlist_bl_node d_hash;
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
	struct hlist_node d_sib, d_alias;
	struct hlist_head d_children;
};
struct dentry___before_6_8 { struct list_head d_child, d_subdirs; };
struct dentry___with_union { union { struct hlist_node d_alias; } d_u; };
struct vfsmount { struct dentry *mnt_root; struct super_block *mnt_sb; int mnt_flags; };
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	struct list_head mnt_mounts, mnt_child;
};
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct cred { kuid_t euid, fsuid; void *security; };
struct file {
	struct path f_path;
	struct inode *f_inode;
	unsigned f_flags, f_mode;
	const struct cred *f_cred;
	void *private_data;
};
struct iattr { unsigned ia_valid; };
struct nameidata { struct path path; };

struct upid { int nr; };
struct pid { unsigned level; struct hlist_head tasks[1]; struct upid numbers[1]; };
struct proc_inode { struct pid *pid; struct inode vfs_inode; };
struct fs_struct { struct path root; };
struct signal_struct { struct pid *pids[4]; };
struct mm_struct { unsigned long arg_start, arg_end; struct file *exe_file; };
struct task_struct {
	unsigned long atomic_flags;
	struct mm_struct *mm;
	struct hlist_node pid_links[1];
	const struct cred *real_cred, *cred;
	struct nameidata *nameidata;
	struct fs_struct *fs;
	struct signal_struct *signal;
};

#if defined(__TARGET_ARCH_x86)
struct pt_regs { unsigned long di, si, dx, orig_ax; };
#define CALL_NUMBER(regs) ((regs)->orig_ax)
#define CALL_ARGUMENT_0(regs) ((regs)->di)
#define CALL_ARGUMENT_1(regs) ((regs)->si)
#define CALL_ARGUMENT_2(regs) ((regs)->dx)
#elif defined(__TARGET_ARCH_arm64)
struct pt_regs { u64 regs[31], orig_x0; s32 syscallno; };
#define CALL_NUMBER(regs) ((regs)->syscallno)
#define CALL_ARGUMENT_0(regs) ((regs)->orig_x0)
#define CALL_ARGUMENT_1(regs) ((regs)->regs[1])
#define CALL_ARGUMENT_2(regs) ((regs)->regs[2])
#endif

struct in6_addr { union { u32 u6_addr32[4]; } in6_u; };
struct sock_common {
	u32 skc_rcv_saddr;
	u16 skc_num, skc_family;
	u8 skc_state, skc_ipv6only : 1;
	struct in6_addr skc_v6_rcv_saddr;
};
struct socket { short type; struct file *file; struct sock *sk; };
struct sock { struct sock_common __sk_common; struct socket *sk_socket; };
struct unix_address { int len; struct sockaddr_un { u16 sun_family; char sun_path[108]; } name[]; };
struct unix_sock { struct unix_address *addr; struct path path; struct sock *peer; };
struct msghdr { void *msg_name; int msg_namelen; void *msg_control; unsigned msg_flags; unsigned long msg_controllen; };

struct lsm_blob_sizes { int lbs_cred; };
struct landlock_details { struct pid *pid; };
struct landlock_hierarchy { const struct landlock_details *details; };

#pragma clang attribute pop

// peek reads a field through an address that the verifier knows only as a number. A bad address reads as zero.
// The address is worked out first, or its own fields would be taken for the kernel's.
#define peek(type, address, ...) ({ struct type *peeked = (struct type *)(address); BPF_CORE_READ(peeked, __VA_ARGS__); })
#define offset_in(type, field) bpf_core_field_offset(((struct type *)0)->field)

// as_number makes the verifier forget that a value is a pointer, which a global function may not be given.
static __always_inline u64 as_number(const void *pointer)
{
	u64 number = 0;

	bpf_probe_read_kernel(&number, sizeof(number), &pointer);
	return number;
}

// Verifiers differ on whether these two may be null: some demand a test, and others delete it. Read as numbers, they are safe in all.
#define inode_of(dentry, ...) BPF_CORE_READ(dentry, d_inode, ##__VA_ARGS__)
#define sock_of(socket, ...) BPF_CORE_READ(socket, sk, ##__VA_ARGS__)

enum { MAP_HASH = 1, MAP_LRU_HASH = 9, MAP_RING_BUFFER = 27, MAP_TASK_STORAGE = 29 };
enum { MAP_ALLOCATES_LATE = 1, MAP_ONLY_IF_ABSENT = 1, STORAGE_CREATE = 1 };

enum {
	EPERM = 1, ENOMEM = 12, EACCES = 13, EXDEV = 18, ENOTDIR = 20, EISDIR = 21, EINVAL = 22, ENOSPC = 28, ENOTEMPTY = 39,
	EAFNOSUPPORT = 97, ECONNREFUSED = 111, EALREADY = 114, MAX_ERRNO = 4095,
};
enum {
	S_IFMT = 0170000, S_IFSOCK = 0140000, S_IFLNK = 0120000, S_IFBLK = 060000, S_IFDIR = 040000, S_IFCHR = 020000,
	S_IFIFO = 010000, S_ISUID = 04000, S_ISGID = 02000,
};
enum { O_ACCMODE = 3, O_RDWR = 2, O_EXCL = 0200, O_TRUNC = 01000, O_PATH = 010000000, O_TMPFILE = 020000000, O_EXEC = 040 };
enum { FMODE_READ = 1, FMODE_WRITE = 2, FMODE_CREATED = 1 << 20 };
enum { MNT_READONLY = 0x40, MNT_INTERNAL = 0x4000, SB_KERNMOUNT = 1 << 22 };
enum { PROC_MAGIC = 0x9fa0, SYSFS_MAGIC = 0x62656572, CGROUP_MAGIC = 0x27e0eb, CGROUP2_MAGIC = 0x63677270, DEVPTS_MAGIC = 0x1cd1 };
enum { NO_NEW_PRIVS = 1, PIDTYPE_TGID = 1, PIDTYPE_PGID = 2 };
