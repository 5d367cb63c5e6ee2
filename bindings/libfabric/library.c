// Loading librdmanet starts a Go runtime, so that is put off until an endpoint is opened.
#include "provider.h"

#include <dlfcn.h>

struct library lib;
static bool loaded;

static void load(void) {
	void *handle = dlopen("librdmanet.so.0", RTLD_NOW); // the provider's run path has the folder above its own
	loaded = handle;
#define FIND_FUNCTION(name) loaded = loaded && (lib.name = dlsym(handle, "rdmanet_" #name));
	LIBRARY_FUNCTIONS(FIND_FUNCTION)
	if (!loaded) complain("%s", dlerror());
}

bool load_library(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load);
	return loaded;
}
