// The hooks on connecting and sending. By then the kernel has copied the address, so it cannot be rewritten.
#pragma once
#include "files.h"

enum { AF_UNSPEC = 0, AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, AF_NETLINK = 16 };
enum { SOCK_STREAM = 1, SOCK_DGRAM = 2, MSG_FASTOPEN = 0x20000000, TCP_LISTEN = 10, LOOPBACK_INTERFACE = 1 };
enum { SOL_IP = 0, IP_RETOPTS = 7, IP_PKTINFO = 8 };
enum { SOL_IPV6 = 41, IPV6_2292PKTINFO = 2, IPV6_2292RTHDR = 5, IPV6_PKTINFO = 50, IPV6_RTHDR = 57 };
enum { MAX_CONTROL_MESSAGES = 256 };

// The start of a struct sockaddr_in or sockaddr_in6.
struct socket_address {
	u16 family, port;
	u32 ipv4, ipv6[4];
};

#define MAPPED bpf_htonl(0xffff)
#define LOOPBACK_IPV4 bpf_htonl(0x7f000001)

static __always_inline bool is_ipv4(const u32 *a) { return !(a[0] | a[1]) && a[2] == MAPPED; }
static __always_inline bool is_wildcard(const u32 *a) { return !(a[0] | a[1] | a[3]) && (!a[2] || a[2] == MAPPED); }

static __always_inline bool is_loopback(const u32 *a)
{
	return is_ipv4(a) ? bpf_ntohl(a[3]) >> 24 == 127 : !(a[0] | a[1] | a[2]) && a[3] == bpf_htonl(1);
}

static __always_inline bool is_internet(struct sock *sk)
{
	u16 family = peek(sock_common, sk, skc_family);

	return family == AF_INET || family == AF_INET6;
}

static __always_inline void local_address(u64 sk, u32 *a)
{
	if (peek(sock_common, sk, skc_family) == AF_INET6)
		bpf_probe_read_kernel(a, 16, (void *)sk + offset_in(sock_common, skc_v6_rcv_saddr));
	else
		a[0] = a[1] = 0, a[2] = MAPPED, a[3] = peek(sock_common, sk, skc_rcv_saddr);
}

struct server_search {
	struct member *m;
	struct claims *claims;
	u64 type;
};

static long find_server(u32 index, struct server_search *s)
{
	struct claim *claim = &s->claims->list[index % MAX_CLAIMS];
	struct event *q = &s->m->report.event;
	struct sock_common *sk = (void *)claim->object;
	u32 local[4] = {}, *to = q->address;

	if (claim->access || BPF_CORE_READ(sk, skc_num) != q->number || peek(sock, sk, sk_socket, type) != s->type || !alive(claim))
		return 0;
	if (s->type == SOCK_STREAM && BPF_CORE_READ(sk, skc_state) != TCP_LISTEN)
		return 0;
	local_address(claim->object, local);
	if (is_wildcard(local)) // a datagram socket that got its port by sending
		s->m->verdict = is_loopback(to) && (is_ipv4(to) ? !BPF_CORE_READ_BITFIELD_PROBED(sk, skc_ipv6only) : !is_ipv4(local));
	else
		s->m->verdict = !((local[0] ^ to[0]) | (local[1] ^ to[1]) | (local[2] ^ to[2]) | (local[3] ^ to[3]));
	return s->m->verdict != 0;
}

static long match_endpoint(u32 index, struct context *c)
{
	struct endpoint *rule = &c->rules->endpoints[index % LIMIT_ENDPOINTS];
	struct event *q = &c->m->report.event;
	u32 differs = 0;

	for (int i = 0; i < 4; i++)
		differs |= (q->address[i] ^ rule->network[i]) & rule->mask[i];
	if (differs || rule->ipv4 != is_ipv4(q->address) || (rule->port && rule->port != q->number))
		return 0;
	c->m->verdict = rule->allowed;
	return 1;
}

// reachable judges the address in m->report.
__noinline int reachable(struct member *m, struct rules *rules, u64 type)
{
	if (!m || !rules)
		return false;
	struct event *q = &m->report.event;
	u64 run = m->run;
	struct server_search search = {m, bpf_map_lookup_elem(&claims, &run), type};

	// getaddrinfo sorts addresses by connecting to them, often at port 0, which leads nowhere.
	m->verdict = is_loopback(q->address) && !q->number;
	if (!m->verdict && q->number && search.claims)
		bpf_loop(search.claims->count, find_server, &search, 0);
	if (!m->verdict)
		bpf_loop(rules->endpoint_count, match_endpoint, &(struct context){m, rules}, 0);
	return m->verdict;
}

// judge_destination judges a struct sockaddr for an internet socket. With control
// messages, the sender's address is not known, and so neither is what a wildcard means.
__noinline int judge_destination(struct member *m, struct rules *rules, u64 sk, struct socket_address *to, u32 has_control)
{
	if (!m || !rules || !to)
		return -EACCES;
	struct event *q = &m->report.event;
	u32 *address = q->address, local[4] = {}, type = peek(sock, sk, sk_socket, type);

	begin(m, OP_CONNECT, TARGET_ADDRESS);
	q->number = bpf_ntohs(to->port);
	if (to->family == AF_INET6)
		__builtin_memcpy(address, to->ipv6, sizeof(to->ipv6));
	else
		address[2] = MAPPED, address[3] = to->ipv4;
	local_address(sk, local);
	if (is_wildcard(address)) { // the kernel takes it for the socket's own address, or else for loopback
		if (has_control)
			return refuse(m, CAUSE_INTERFACE, EACCES);
		if (is_ipv4(address))
			address[3] = is_ipv4(local) && local[3] ? local[3] : LOOPBACK_IPV4;
		else if (is_ipv4(local))
			address[2] = MAPPED, address[3] = LOOPBACK_IPV4;
		else
			address[3] = bpf_htonl(1);
	}
	// We cannot tell whether anybody listens there, and a program that waits for its server expects this error.
	return reachable(m, rules, type) ? 0 : refuse(m, CAUSE_POLICY, is_loopback(address) ? ECONNREFUSED : EACCES);
}

static __always_inline int judge_address(struct member *m, struct rules *rules, struct sock *sk, void *address, int length, bool sending,
					 bool has_control)
{
	struct socket_address to = {};

	if (length < (int)sizeof(to.family) || bpf_probe_read_kernel(&to, sizeof(to), address)) // it lies in a sockaddr_storage
		return -EINVAL;
	// No family means "disconnect" or "as connected", except that UDP over IPv4 sends to it.
	if (to.family == AF_UNSPEC && (!sending || peek(sock_common, sk, skc_family) == AF_INET6))
		return 0;
	if (to.family != AF_UNSPEC && to.family != AF_INET && to.family != AF_INET6)
		return -EAFNOSUPPORT;
	if (length < (to.family == AF_INET6 ? 24 : 16))
		return -EINVAL;
	return judge_destination(m, rules, (u64)sk, &to, has_control);
}

// Other kinds of socket cannot be made, but one could arrive through an allowed unix socket.
static __always_inline int other_family(struct member *m, struct sock *sk)
{
	if (peek(sock_common, sk, skc_family) == AF_UNIX || peek(sock_common, sk, skc_family) == AF_NETLINK)
		return 0;
	begin(m, OP_CONNECT, TARGET_NONE);
	return refuse(m, CAUSE_POLICY, EACCES);
}

HOOK(socket_connect)
{
	struct sock *sk = sock_of(argument(0, socket));

	return is_internet(sk) ? judge_address(m, rules, sk, (void *)arguments[1], arguments[2], false, false) : other_family(m, sk);
}

struct control_search {
	u64 at, end;
	u64 any_interface, cause;
};

static long judge_control(u32 turn, struct control_search *s)
{
	struct { u64 length; int level, type; } message = {};

	if (s->at + 16 > s->end) {
		s->cause = CAUSE_NONE;
		return 1;
	}
	bpf_probe_read_kernel(&message, 16, (void *)s->at);
	bool ip = message.level == SOL_IP, ipv6 = message.level == SOL_IPV6;
	if ((ip && message.type == IP_RETOPTS) || (ipv6 && (message.type == IPV6_RTHDR || message.type == IPV6_2292RTHDR)))
		return 1;
	// Sent through a real interface, even a packet for 127.0.0.1 leaves the machine.
	if ((ip && message.type == IP_PKTINFO) || (ipv6 && (message.type == IPV6_PKTINFO || message.type == IPV6_2292PKTINFO))) {
		u32 interface = 0;

		bpf_probe_read_kernel(&interface, sizeof(interface), (void *)s->at + (ip ? 16 : 32));
		if (interface > LOOPBACK_INTERFACE && !s->any_interface) {
			s->cause = CAUSE_INTERFACE;
			return 1;
		}
	}
	// The kernel refuses a message with a bad length.
	s->at = message.length < 16 || message.length > s->end - s->at ? s->end : s->at + ((message.length + 7) & ~7ull);
	return 0;
}

__noinline int judge_controls(u64 start, u64 length, u64 any_interface)
{
	struct control_search search = {start, start + length, any_interface, CAUSE_ROUTING};

	bpf_loop(MAX_CONTROL_MESSAGES, judge_control, &search, 0);
	return search.cause;
}

HOOK(socket_sendmsg)
{
	struct socket *socket = argument(0, socket);
	struct msghdr *message = argument(1, msghdr);
	struct sock *sk = sock_of(socket);
	u64 control_length = message->msg_controllen;

	if (!is_internet(sk))
		return message->msg_namelen ? other_family(m, sk) : 0;
	if (socket->type == SOCK_STREAM && !(message->msg_flags & MSG_FASTOPEN))
		return 0;
	u32 count;
	enum cause cause = control_length ? judge_controls((u64)BPF_CORE_READ(message, msg_control), control_length, rules->any_interface) : CAUSE_NONE;
	// Of several messages for one address we are shown only the first, so the broker sends those. This stops a swapped descriptor.
	if (current_call(&count) == OP_CONNECT && count > 1)
		cause = CAUSE_BROKERED;
	if (cause) {
		begin(m, OP_CONNECT, TARGET_NONE);
		return refuse(m, cause, cause == CAUSE_ROUTING ? EPERM : EACCES);
	}
	void *address = BPF_CORE_READ(message, msg_name);
	return address ? judge_address(m, rules, sk, address, message->msg_namelen, true, control_length) : 0;
}

// A hook cannot narrow a wildcard to loopback, so the broker binds and listens. These stop a swapped descriptor.
static __always_inline int left_to_broker(struct member *m, struct socket *socket)
{
	begin(m, OP_LISTEN, TARGET_NONE);
	return is_internet(sock_of(socket)) ? refuse(m, CAUSE_BROKERED, EACCES) : 0;
}

HOOK(socket_bind) { return left_to_broker(m, argument(0, socket)); }
HOOK(socket_listen) { return left_to_broker(m, argument(0, socket)); }

// A server may bind one name and link another, as ssh does. The latest is then the one that the caller has looked up.
static __always_inline enum cause decide_by_latest_name(struct member *m, struct rules *rules, struct dentry *bound)
{
	u64 alias = (u64)inode_of(bound, i_dentry.first);

	if (bpf_core_field_exists(((struct dentry___with_union *)0)->d_u))
		alias -= offset_in(dentry___with_union, d_u.d_alias);
	else
		alias -= offset_in(dentry, d_alias);
	if (alias == (u64)bound || peek(dentry, alias, d_inode) != inode_of(bound))
		return m->verdict;
	m->report.spot.dentry = alias;
	return decide_anywhere(m, rules, 0);
}

static __always_inline int reach_unix(struct member *m, struct rules *rules, struct sock *other)
{
	u64 peer = as_number(other);

	if (same_run(peek(sock, peer, sk_socket, file, f_cred)))
		return 0;
	struct dentry *dentry = peek(unix_sock, peer, path.dentry);
	begin(m, OP_CONNECT, TARGET_PATH);
	m->report.spot.dentry = (u64)dentry;
	m->folder = (struct folder_key){};
	if (dentry)
		return decide_anywhere(m, rules, 0) ? answer(m, decide_by_latest_name(m, rules, dentry)) : 0;
	u64 name = (u64)peek(unix_sock, peer, addr), skipped = sizeof(u16) + 1; // the family, and the zero that makes it abstract
	m->report.event.target = TARGET_ABSTRACT;
	m->report.spot = (struct spot){name + offset_in(unix_address, name) + skipped, name ? peek(unix_address, name, len) - skipped : 0};
	return refuse(m, CAUSE_POLICY, EACCES);
}

HOOK(unix_stream_connect) { return reach_unix(m, rules, argument(1, sock)); }

HOOK(unix_may_send)
{
	struct sock *sk = sock_of(argument(0, socket)), *other = sock_of(argument(1, socket));

	return peek(unix_sock, sk, peer) == other ? 0 : reach_unix(m, rules, other);
}
