/* When a program closes this impossible descriptor, the plugin writes its instruction count to this file. */
#define COUNTER_SIGNAL 0x616c6f68
#define COUNTER_FILE "obj/instructions"
