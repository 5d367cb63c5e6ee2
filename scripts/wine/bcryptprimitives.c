// Go's runtime gets its random bytes from ProcessPrng, which Windows 10 has and
// Debian 12's Wine 8.0 lacks. This library supplies it from the older RtlGenRandom.

#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T size) {
	return size <= MAXDWORD && RtlGenRandom(data, (ULONG)size);
}
