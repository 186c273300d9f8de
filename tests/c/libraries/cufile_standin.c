/* Only its name matters: it starts like that of a library which pins memory. */
int cufile_standin;
