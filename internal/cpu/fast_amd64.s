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

TEXT ·identify(SB), NOSPLIT, $0-8
	XORL AX, AX
	CPUID
	MOVL BX, vendor+0(FP)
	MOVL $1, AX
	CPUID
	MOVL AX, signature+4(FP)
	RET

TEXT ·moveString(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	REP; MOVSB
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

TEXT ·addFloats(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	XORL AX, AX

eight:
	VMOVUPD (SI)(AX*8), Y0
	VMOVUPD 32(SI)(AX*8), Y1
	VADDPD  (DX)(AX*8), Y0, Y0
	VADDPD  32(DX)(AX*8), Y1, Y1
	VMOVUPD Y0, (DI)(AX*8)
	VMOVUPD Y1, 32(DI)(AX*8)
	ADDQ    $8, AX
	CMPQ    AX, CX
	JL      eight
	VZEROUPPER
	RET
