package device

// Every rank of a communicator calls its collectives in the same order, one at a time.
// An error or a death ends that communicator's collectives, on every rank.

// Barrier returns when every rank has called it.
func (c *Comm) Barrier() error { return c.collectives.Barrier() }

// Bcast copies the root's buf into every other rank's, which must have the same length.
func (c *Comm) Bcast(buf []byte, root int) error { return c.collectives.Bcast(buf, root) }

// Gather appends every rank's part to the root's buf, in rank order, and returns that with the
// number of elements in each part. The other ranks get buf and nil.
func Gather[T any](c *Comm, buf, part []T, root int) (all []T, counts []int, err error) {
	all = buf
	counts, err = c.collectives.Gather(Bytes(part), root, elementType[T](), func(n int) []byte { return extend(&all, n) })
	return gathered(buf, all, counts, err)
}

// Allgather is [Gather] with every rank as the root.
func Allgather[T any](c *Comm, buf, part []T) (all []T, counts []int, err error) {
	all = buf
	counts, err = c.collectives.Allgather(Bytes(part), elementType[T](), func(n int) []byte { return extend(&all, n) })
	return gathered(buf, all, counts, err)
}

// Alltoall sends parts[i] to rank i. It appends what each rank has for the caller to buf, in rank
// order, and returns that with the number of elements from each.
func Alltoall[T any](c *Comm, buf []T, parts [][]T) (all []T, counts []int, err error) {
	all = buf
	var few [8][]byte
	counts, err = c.collectives.Alltoall(views(few[:0], parts), elementType[T](), func(n int) []byte { return extend(&all, n) })
	return gathered(buf, all, counts, err)
}

// Scatter appends the root's parts[i] to rank i's buf, and returns that. Only the root's parts are used.
func Scatter[T any](c *Comm, buf []T, parts [][]T, root int) ([]T, error) {
	all := buf
	var few [8][]byte
	err := c.collectives.Scatter(views(few[:0], parts), root, elementType[T](), func(n int) []byte { return extend(&all, n) })
	if err != nil {
		return buf, err
	}
	return all, nil
}

func views[T any](into [][]byte, parts [][]T) [][]byte {
	Bytes([]T(nil))
	for _, part := range parts {
		into = append(into, view(part))
	}
	return into
}

func gathered[T any](buf, all []T, lengths []int, err error) ([]T, []int, error) {
	if err != nil {
		return buf, nil, err
	}
	size := max(sizeOf[T](), 1)
	for i := range lengths {
		lengths[i] /= size
	}
	return all, lengths, nil
}
