//go:build !race && !purego

#include "textflag.h"

TEXT ·Pause(SB), NOSPLIT, $0-0
	PAUSE
	RET

TEXT ·Own(SB), NOSPLIT, $0-16
	MOVQ p+0(FP), AX
	MOVQ n+8(FP), CX

line:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX)
	ADDQ $64, AX
	SUBQ $64, CX
	JG   line
	RET

TEXT ·Linger(SB), NOSPLIT, $0-8
	MOVQ cycles+0(FP), CX

count:
	DECL CX
	JNZ  count
	RET

TEXT ·vendor(SB), NOSPLIT, $0-4
	XORL AX, AX
	CPUID
	MOVL BX, ret+0(FP)
	RET

TEXT ·stream(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

line:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	ADDQ     $64, SI
	ADDQ     $64, DI
	SUBQ     $64, CX
	JG       line
	SFENCE
	VZEROUPPER
	RET

TEXT ·fetch(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

line:
	PREFETCHT0 4096(SI)
	VMOVDQU    (SI), Y0
	VMOVDQU    32(SI), Y1
	VMOVDQU    Y0, (DI)
	VMOVDQU    Y1, 32(DI)
	ADDQ       $64, SI
	ADDQ       $64, DI
	SUBQ       $64, CX
	JG         line
	VZEROUPPER
	RET

TEXT ·TimedLoad(SB), NOSPLIT, $0-16
	MOVQ word+0(FP), SI
	LFENCE
	RDTSC
	MOVL AX, CX
	LFENCE
	MOVL (SI), BX
	LFENCE
	RDTSC
	SUBL CX, AX
	MOVL BX, value+8(FP)
	MOVL AX, cycles+12(FP)
	RET
