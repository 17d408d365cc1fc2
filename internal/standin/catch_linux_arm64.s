#include "textflag.h"

#define SYS_write 64

// The kernel passes the signal in R0, and restores every register afterwards.
TEXT handler<>(SB), NOSPLIT, $16
	MOVD R0, 8(RSP)
	ADD  $8, RSP, R1
	MOVD ·caughtPipe(SB), R0
	MOVD $1, R2
	MOVD $SYS_write, R8
	SVC
	RET

// func handlerAddress() uint64
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
