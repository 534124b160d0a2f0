package collective

import "slices"

const (
	// A message in shared memory costs so little beside a hop that trees there are wide.
	localRadix = 8
	// maxTrees bounds the trees remembered, one for each root.
	maxTrees = 64
)

// team is some ranks in order, the caller among them.
type team struct {
	ranks []int
	me    int
}

// layout splits a communicator into groups that share memory. The first of each is its leader.
type layout struct {
	groups         [][]int
	all            team
	local, leaders team // leaders.me is the index of the caller's group
	trees          map[int]*tree
}

// tree joins the groups' leaders in a binomial tree, so that it has the fewest TCP edges,
// and each group in a wide one.
type tree struct {
	parent   int   // -1 at the root
	children []int // nearest first; from root 0 over runs, that is rank order
	below    []int // how many ranks each child's subtree has
	whole    []int // every rank, depth first
	order    []int // the part of whole that is the caller's subtree
	leaders  team  // with the root first
	remote   int   // how many of the children lead other groups; they come last
	isLeader bool
}

// byHost returns the layout that crosses the network least.
func (c *Comm) byHost() *layout {
	if c.hosts == nil {
		c.hosts = c.newLayout(func(groups [][]int, rank int) int {
			return slices.IndexFunc(groups, func(group []int) bool { return c.shares(group[0], rank) })
		})
	}
	return c.hosts
}

// byRun returns a layout whose groups are consecutive ranks, for reductions in rank order.
func (c *Comm) byRun() *layout {
	if c.runs == nil {
		c.runs = c.newLayout(func(groups [][]int, rank int) int {
			if last := len(groups) - 1; last >= 0 && c.shares(groups[last][0], rank) {
				return last
			}
			return -1
		})
	}
	return c.runs
}

// Leader returns the first rank of those that share memory with the caller.
func (c *Comm) Leader() int {
	for rank := range c.rank {
		if c.shares(rank, c.rank) {
			return rank
		}
	}
	return c.rank
}

func (c *Comm) newLayout(groupOf func(groups [][]int, rank int) int) *layout {
	l := &layout{all: team{me: c.rank}, trees: map[int]*tree{}}
	for rank := range c.size {
		i := groupOf(l.groups, rank)
		if i < 0 || c.size == 2 { // two ranks do best to exchange directly, as leaders do
			i, l.groups, l.leaders.ranks = len(l.groups), append(l.groups, nil), append(l.leaders.ranks, rank)
		}
		if rank == c.rank {
			l.leaders.me, l.local.me = i, len(l.groups[i])
		}
		l.groups[i], l.all.ranks = append(l.groups[i], rank), append(l.all.ranks, rank)
	}
	l.local.ranks = l.groups[l.leaders.me]
	return l
}

// flat reports whether all links are of one kind.
func (l *layout) flat() bool { return len(l.groups) == 1 || len(l.groups) == len(l.all.ranks) }

func (l *layout) tree(root int) *tree {
	t := l.trees[root]
	if t == nil {
		if len(l.trees) == maxTrees {
			clear(l.trees)
		}
		t = l.newTree(root)
		l.trees[root] = t
	}
	return t
}

func (l *layout) newTree(root int) *tree {
	me := l.all.me
	t := &tree{parent: -1}
	children := make([][]int, len(l.all.ranks))
	join := func(ranks []int, radix int) {
		for i := 1; i < len(ranks); i++ {
			unit := 1
			for i%(unit*radix) == 0 {
				unit *= radix
			}
			parent := ranks[i-i%(unit*radix)]
			children[parent] = append(children[parent], ranks[i])
			if ranks[i] == me {
				t.parent = parent
			}
		}
	}
	for _, group := range l.groups {
		if i := slices.Index(group, root); i >= 0 {
			group = slices.Concat(group[i:], group[:i])
			t.leaders.ranks = slices.Insert(t.leaders.ranks, 0, root)
		} else {
			t.leaders.ranks = append(t.leaders.ranks, group[0])
		}
		join(group, localRadix)
	}
	local := len(children[me])
	join(t.leaders.ranks, 2)
	t.children, t.remote = children[me], len(children[me])-local
	t.leaders.me = slices.Index(t.leaders.ranks, me)
	t.isLeader = t.leaders.me >= 0

	t.whole = make([]int, 0, len(children))
	var visit func(rank int)
	visit = func(rank int) {
		start := len(t.whole)
		t.whole = append(t.whole, rank)
		for _, child := range children[rank] {
			before := len(t.whole)
			if visit(child); rank == me {
				t.below = append(t.below, len(t.whole)-before)
			}
		}
		if rank == me {
			t.order = t.whole[start:]
		}
	}
	visit(root)
	return t
}

// local returns the part of the tree that lies within the caller's group.
func (t *tree) local() (parent int, children []int) {
	parent = t.parent
	if t.isLeader {
		parent = -1
	}
	return parent, t.children[:len(t.children)-t.remote]
}

func (l *layout) groupOf(rank int) int {
	return slices.IndexFunc(l.groups, func(group []int) bool { return slices.Contains(group, rank) })
}
