// Finding what the rules say of a path: up to the root, then down the tree of rules.
#pragma once
#include "origin.h"

struct {
	__uint(type, MAP_HASH);
	__uint(max_entries, 1 << 20);
	__uint(map_flags, MAP_ALLOCATES_LATE);
	__type(key, struct edge);
	__type(value, struct node);
} edges SEC(".maps");

// lower turns the ASCII capitals among eight bytes into small letters.
static __always_inline u64 lower(u64 bytes)
{
	const u64 each = 0x0101010101010101;
	u64 seven = bytes & 0x7f * each;
	u64 capital = (seven + (0x80 - 'A') * each) & ~(seven + (0x7f - 'Z') * each) & ~bytes & 0x80 * each;

	return bytes | capital >> 2;
}

// find looks a name up, and leaves its node in m->found.
__noinline int find(struct member *m, u32 from, u64 name, u64 length)
{
	if (!m)
		return false;
	struct edge edge __attribute__((aligned(8))) = {m->table};
	u64 *words = (u64 *)edge.chunk;
	bool fold = from == LIST_FOLDED_NAMES;

#pragma nounroll
	for (int chunks = 0; chunks <= LIMIT_NAME / LIMIT_CHUNK; chunks++) {
		u64 part = length;

		barrier_var(part);
		if (part > LIMIT_CHUNK)
			part = LIMIT_CHUNK;
		edge.from = from;
		words[0] = words[1] = words[2] = 0;
		bpf_probe_read_kernel(words, part, (void *)name);
		if (fold)
			words[0] = lower(words[0]), words[1] = lower(words[1]), words[2] = lower(words[2]);

		struct node *node = bpf_map_lookup_elem(&edges, &edge);
		if (!node)
			return false;
		if (length < LIMIT_CHUNK) {
			m->found = *node;
			return true;
		}
		from = node->id, name += LIMIT_CHUNK, length -= LIMIT_CHUNK;
	}
	return false;
}

static __always_inline bool find_folded(struct member *m, u64 lengths, struct step *step)
{
	return lengths >> (step->length & 63) & 1 && find(m, LIST_FOLDED_NAMES, step->name, step->length);
}

// match_names notes which of the active rules by name a step completes.
static __always_inline void match_names(struct member *m, struct rules *rules, struct step *step, u64 active)
{
	active &= m->wanted_names;
	if (active & (rules->hidden_names | rules->protected_names) && rules->name_lengths >> (step->length & 63) & 1 &&
	    find(m, LIST_NAMES, step->name, step->length))
		m->place.matched_names |= active & m->found.names;
	if (active & (rules->reserved_names | rules->git_names) && find_folded(m, rules->folded_lengths, step))
		m->place.matched_names |= active & m->found.names;
}

static long ascend(u32 turn, struct context *c)
{
	struct member *m = c->m;
	struct step step = {};
	enum progress progress = climb_once(&m->climb, &step);

	if (progress != CLIMB_NAME)
		return progress == CLIMB_END;
	struct step *slot = &m->steps[m->depth % LIMIT_DEPTH];
	if (m->depth == 0) {
		m->leaf = step;
		if (m->climb.at.dentry != m->folder.spot.dentry) // it has just been moved
			m->folder.generation = 0;
	}
	// What drops out of the ring lies deeper than any anchor, so only a rule by name can be about it.
	if (m->depth >= LIMIT_DEPTH)
		match_names(m, c->rules, slot, ~0ull);
	*slot = step;
	m->depth++;
	return 0;
}

// step_at returns a name of the path, counted from the root.
static __always_inline struct step *step_at(struct member *m, u32 index)
{
	return &m->steps[(m->depth - 1 - index) % LIMIT_DEPTH];
}

struct prefix_search {
	struct member *m;
	struct step *step;
};

static long match_prefix(u32 turn, struct prefix_search *s)
{
	struct member *m = s->m;
	u32 length = m->place.node.shortest_prefix + turn;

	if (length <= s->step->length && find(m, m->place.node.id | LIST_PREFIXES, s->step->name, length))
		m->place.marks |= m->found.marks;
	return 0;
}

static long descend(u32 index, struct context *c)
{
	struct member *m = c->m;
	struct place *place = &m->place;
	struct step *step = step_at(m, index);

	match_names(m, c->rules, step, place->names);
	place->marks_above = place->marks;
	place->marks &= MARK_INHERITED;
	if (m->place.off_tree)
		return !(place->names & m->wanted_names);
	if (place->marks_above & MARK_SHARED) {
		place->in_entry = true;
		place->entry = identify(peek(dentry, step->dentry, d_inode));
		place->is_entry = index == m->depth - 1;
		place->settings_entry = find_folded(m, c->rules->folded_lengths, step) && m->found.marks & MARK_SETTINGS;
	}
	if (m->place.node.shortest_prefix)
		bpf_loop(m->place.node.longest_prefix - m->place.node.shortest_prefix + 1, match_prefix, &(struct prefix_search){m, step}, 0);
	if (!find(m, m->place.node.id, step->name, step->length)) {
		m->place.off_tree = true;
		return 0;
	}
	// Half of a rename could pair a name with the wrong folder, and so pass for a granted path.
	if (m->found.marks & (MARK_READABLE | MARK_WRITABLE | MARK_SOCKET) &&
	    (step->sequence & 1 || step->sequence != peek(dentry, step->dentry, d_seq.seqcount.sequence)))
		place->found = false;
	m->place.node = m->found;
	place->marks |= m->place.node.marks;
	place->names |= m->place.node.names;
	return 0;
}

// count_at reads one of the kernel's sequence counts. It is odd during a change, and if it cannot be read.
static __always_inline u32 count_at(u64 address)
{
	u32 count;

	return bpf_probe_read_kernel(&count, sizeof(count), (void *)address) ? 1 : count;
}

// in_kept_folder takes up the kept place, if it is that of the leaf's folder.
static __always_inline bool in_kept_folder(struct member *m)
{
	u64 *now = (u64 *)&m->folder, *kept = (u64 *)&m->kept_folder, differs = m->wanted_names & ~m->kept_names;

	for (int i = 0; i < sizeof(m->folder) / sizeof(*now); i++)
		differs |= now[i] ^ kept[i];
	if (differs)
		return false;
	m->place = m->kept_place;
	m->depth = m->kept_depth;
	m->steps[0] = m->leaf;
	return true;
}

// walk finds the place of the spot's folder, or of its ancestor at the greatest depth that a rule can have.
// It returns which rules by name the names below that complete.
static __always_inline u64 walk(struct member *m, struct rules *rules)
{
	struct context context = {m, rules};

	m->depth = m->leaf.length = m->place.matched_names = 0;
	start_climb(&m->climb, m->report.spot.vfsmount, m->report.spot.dentry);
	bpf_loop(MAX_CLIMB, ascend, &context, 0);

	u64 deep_names = m->place.matched_names;
	m->place = (struct place){.marks = rules->root.marks, .names = rules->root.names, .found = m->climb.arrived, .node = rules->root};
	if (m->depth)
		bpf_loop((m->depth < LIMIT_DEPTH ? m->depth : LIMIT_DEPTH) - 1, descend, &context, 0);
	if (!m->depth || m->leaf.dentry != m->report.spot.dentry) // it is a root, so m->leaf no longer describes it
		m->folder.generation = 0;
	// Without a generation, a later folder could pass for this one.
	if (m->folder.generation && !((m->folder.renames | m->folder.mounts) & 1) && m->depth <= LIMIT_DEPTH && m->place.found) {
		m->kept_folder = m->folder, m->kept_place = m->place;
		m->kept_names = m->wanted_names, m->kept_depth = m->depth;
	}
	return deep_names;
}

// locate fills in m->place for the spot in m->report. m->leaf and m->folder must describe it, or the latter be zeros.
__noinline int locate(struct member *m, struct rules *rules)
{
	if (!m || !rules)
		return 0;
	struct place *place = &m->place;
	u8 op = m->report.event.op;

	m->wanted_names = op == OP_READ || op == OP_EXEC || op == OP_CONNECT ? rules->hidden_names : ~0ull;
	m->table = m->folder.table = rules->table;
	m->folder.spot.vfsmount = m->report.spot.vfsmount;
	m->folder.renames = count_at(rename_count_address), m->folder.mounts = count_at(mount_count_address);

	u64 deep_names = in_kept_folder(m) ? 0 : walk(m, rules);
	if (m->depth)
		descend((m->depth < LIMIT_DEPTH ? m->depth : LIMIT_DEPTH) - 1, &(struct context){m, rules});
	u64 matched = place->matched_names | (deep_names & place->names);
	place->marks |= (matched & rules->hidden_names ? MARK_HIDDEN : 0) | (matched & rules->protected_names ? MARK_PROTECTED : 0) |
			(matched & rules->reserved_names ? MARK_RESERVED : 0) | (matched & rules->git_names ? MARK_GIT : 0);
	return 0;
}
