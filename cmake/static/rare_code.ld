/* The kernel maps a program 64 KiB at a time, so code that never runs costs memory when it lies
 * between code that does. This gathers what a plain job on one machine does not run. A pattern
 * that matches too much or too little changes nothing but the memory figure.
 */
SECTIONS {
  .text.rare : {
    *(.text.unlikely .text.unlikely.*)
    *(.text._Z*5psrun3ssh* .text._Z*5psrun3Pmi* .text._Z*FleetRunner*)
    *(.text._Z*Yaml* .text._Z*YAML* .text._ZN3fmt* .text._ZNK3fmt* .text._ZZN3fmt*)
    EXCLUDE_FILE(*:sagemaker.cpp.o *:config.cpp.o) *(.text._Z*5psrun9sagemaker*)
    *:job_file.cpp.o(.text._Z*5psrun*) *:yaml_tree.cpp.o(.text._Z*5psrun*)
    *:control.cpp.o(.text._Z*4Desk*) *:dry_run.cpp.o(.text._Z*5psrun*)
    *libyaml-cpp.a:(.text)
    EXCLUDE_FILE(*-zmq.o *-ctx.o *-socket_base.o *-options.o *-own.o *-object.o *-pipe.o *-msg.o
                 *-router.o *-dealer.o *-fq.o *-lb.o *-mailbox.o *-signaler.o *-reaper.o *-thread.o
                 *-io_*.o *poll*.o *-ip.o *-ipc_*.o *-stream_listener_base.o *-address.o
                 *-endpoint.o *-clock.o *-random.o)
      *libzmq.a:(.text .text._ZN3zmq* .text._ZNK3zmq*)
    EXCLUDE_FILE(*-core.o *-runtime.o *-utils.o *-randombytes*.o *_blake2b.o *-blake2b-ref.o
                 *-scalarmult_curve25519.o *-stream_*20.o *-onetimeauth_poly1305.o)
      *libsodium.a:(.text)
    *libstdc++.a:*locale-inst.o(.text._ZNK*)
    *libstdc++.a:*shim_facets.o(.text.*)
    *libstdc++.a:cp-demangle.o(.text*)
    *libstdc++.a:floating_*(.text*)
    *libgcc_eh.a:(.text)
  }
} INSERT AFTER .text;
SECTIONS {
  .rodata.rare : {
    *libstdc++.a:floating_*(.rodata*)
    *libsodium.a:*ed25519*(.rodata*)
  }
} INSERT AFTER .eh_frame;
