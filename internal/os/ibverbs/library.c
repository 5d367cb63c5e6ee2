//go:build linux && cgo

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#include "library.h"

// musl has no dlvsym, and no old symbol versions to stumble on.
#ifndef __GLIBC__
#define dlvsym(library, name, version) dlsym(library, name)
#endif

#define DEFINE(library, version, result, name, parameters, arguments) \
	static result (*name) parameters; \
	result rn_##name parameters { return name arguments; }
RN_FUNCTIONS(DEFINE)
DEFINE(verbs, , struct rn_ibv_mr *, ibv_reg_dmabuf_mr,
	(void *pd, uint64_t offset, size_t n, uint64_t iova, int fd, int access), (pd, offset, n, iova, fd, access))

int rn_has_dmabuf(void) { return ibv_reg_dmabuf_mr != NULL; }

const char *rn_file_of(void *function) {
	Dl_info info;
	return dladdr(function, &info) ? info.dli_fname : NULL;
}

const char *rn_verbs_file(void) { return rn_file_of(ibv_open_device); }

#define FIND(library, version, result, name, parameters, arguments) \
	&& (name = dlvsym(library, #name, version))

int rn_load(char *why, size_t size) {
	void *verbs, *cm;
	if ((verbs = dlopen("libibverbs.so.1", RTLD_NOW)) &&
	    (cm = dlopen("librdmacm.so.1", RTLD_NOW)) RN_FUNCTIONS(FIND)) {
		ibv_reg_dmabuf_mr = dlvsym(verbs, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
		return 0;
	}
	snprintf(why, size, "%s", dlerror());
	return -1;
}
