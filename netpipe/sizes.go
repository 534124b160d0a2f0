package main

// sizes returns NetPIPE's sweep: about two base sizes to each doubling, and their perturbations.
func (o *options) sizes() (sizes []int) {
	base, perturbation, extra := o.low, o.perturbation, 0
	if o.integrity {
		base, extra = 4, 1 // NetPIPE ignores -l here, and checks odd sizes
	}
	step, count := 1, 0
	if base > 1 {
		step, count = base/2, 1
	}
	for ; base+extra <= o.high; base, count = base+step, count+1 {
		if count > 2 && count%2 == 1 {
			step *= 2
		}
		if perturbation > 0 && step > perturbation+1 {
			sizes = append(sizes, base+extra-perturbation, base+extra, base+extra+perturbation)
		} else {
			sizes = append(sizes, base+extra)
		}
	}
	return sizes
}
