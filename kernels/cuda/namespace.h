// The namespace of the GPU's kernels. The emulator has its own, so that one program can hold both.
#pragma once

#ifndef TACET_GPU
#define TACET_GPU cuda
#endif
