// The host's version of templates/ptx/assertion.cuh.
#pragma once

inline void fail_assertion(const char* message) { kstamp::emulator::fault(message); }
