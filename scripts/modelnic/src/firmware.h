// The time that a card's firmware takes to make, change and destroy objects.

#ifndef MODELNIC_FIRMWARE_H
#define MODELNIC_FIRMWARE_H

#pragma GCC visibility push(hidden)

void firmware_start(void);

// firmware_command counts one command, and sleeps for MODELNIC_COMMAND_US. The
// caller holds no lock, so that the commands of different threads overlap.
void firmware_command(void);

#pragma GCC visibility pop
#endif
