#include "textflag.h"

// func clone(trap, a1, a2 uintptr, s *script, command bool) int
TEXT ·clone(SB), NOSPLIT, $16-48
	MOVD  trap+0(FP), R8
	MOVD  a1+8(FP), R0
	MOVD  a2+16(FP), R1
	MOVD  s+24(FP), R19
	MOVD  $·wardenMain(SB), R20
	MOVBU command+32(FP), R2
	CBZ   R2, call
	MOVD  $·commandMain(SB), R20

call:
	SVC
	CBZ  R0, child
	MOVD R0, ret+40(FP)
	RET

	// The child is on its own stack, and never returns.
child:
	MOVD R19, 8(RSP)
	CALL (R20)
	UNDEF
