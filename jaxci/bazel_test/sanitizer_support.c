// Linked into each library and program that `jaxci test --sanitizer` builds.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Tells the launcher that the test has loaded instrumented code.
__attribute__((constructor)) static void report_loading(void) {
  static const char line[] = "sanitized yes\n";
  const char* notes = getenv("JAXCI_TEST_NOTES");
  int file = notes ? open(notes, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
  if (file < 0) return;
  if (write(file, line, sizeof line - 1) < 0) perror(notes);
  close(file);
}

#ifdef JAXCI_THREAD_SANITIZER
// jaxlib is not instrumented, so ThreadSanitizer cannot see how it orders its threads: a kernel
// that reads what an earlier kernel wrote would look like a race. The linker's --wrap sends the
// compiler's calls through here, and this states that order: what one call from outside has done
// happens before any call that starts later. Calls that overlap stay unordered, and so do the
// threads that the user's code starts itself.

void __tsan_acquire(void* address);
void __tsan_release(void* address);
void __real___tsan_func_entry(void* caller);
void __real___tsan_func_exit(void);
void __real___tsan_read8(void* address);

#define ORDER ((void*)stdin)  // Any address that is the same in every library.

static __thread unsigned depth;
static __thread int was_called_from_outside;
static uintptr_t jaxlib_start, jaxlib_size;

static uintptr_t size_of_module(const ElfW(Ehdr) * header) {
  const ElfW(Phdr)* segments = (const void*)((const char*)header + header->e_phoff);
  uintptr_t size = 0;
  for (int i = 0; i < header->e_phnum; ++i) {
    if (segments[i].p_type == PT_LOAD) size = segments[i].p_vaddr + segments[i].p_memsz;
  }
  return size;
}

static int is_outside(void* caller) {
  if ((uintptr_t)caller - jaxlib_start < jaxlib_size) return 1;
  Dl_info own, other;
  if (!dladdr((void*)is_outside, &own) || !dladdr(caller, &other)) return 1;
  if (strstr(other.dli_fname, "/jaxlib/") && other.dli_fbase != own.dli_fbase) {
    jaxlib_start = (uintptr_t)other.dli_fbase;
    jaxlib_size = size_of_module(other.dli_fbase);
  }
  // A new thread's first function is called by one of these three.
  return other.dli_fbase != own.dli_fbase && !strstr(other.dli_fname, "/libtsan") &&
         !strstr(other.dli_fname, "/libstdc++");
}

// The real functions note their return address as the place of the access, so each is a tail call.
void __wrap___tsan_func_entry(void* caller) {
  if (depth++ == 0 && (was_called_from_outside = is_outside(caller))) __tsan_acquire(ORDER);
  __real___tsan_func_entry(caller);
}

void __wrap___tsan_func_exit(void) {
  if (--depth == 0 && was_called_from_outside) __tsan_release(ORDER);
  __real___tsan_func_exit();
}

void __wrap___tsan_read8(void* address) {
  // A handler reads XLA's table of functions just before it calls one, which may hand work or a
  // result to another thread.
  if ((uintptr_t)address - jaxlib_start < jaxlib_size) __tsan_release(ORDER);
  __real___tsan_read8(address);
}
#endif
