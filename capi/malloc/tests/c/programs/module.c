/* A shared object that allocates and keeps a block: as an NSS module, a gconv module or a plain library. */
#include <nss.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

void *plain_block(void)
{
    return calloc(1, 8);
}

enum nss_status _nss_mock_getpwnam_r(const char *name, struct passwd *user, char *buffer, size_t size, int *error)
{
    static char *first_name;
    (void)buffer, (void)size, (void)error;
    if (!first_name)
        first_name = strdup(name);
    *user = (struct passwd){.pw_name = first_name, .pw_uid = 4242};
    return NSS_STATUS_SUCCESS;
}

#ifdef GCONV
#include <gconv.h>

int gconv_init(struct __gconv_step *step)
{
    step->__min_needed_from = step->__max_needed_from = step->__min_needed_to = step->__max_needed_to = 1;
    step->__stateful = 0;
    step->__data = malloc(8);
    return __GCONV_OK;
}

int gconv(void)
{
    return __GCONV_EMPTY_INPUT;
}
#endif
