/* A plug-in whose constructor calls the program, which then runs under the loader's lock. */
extern void while_loading(void);

__attribute__((constructor)) static void start(void) {
    while_loading();
}
