# Synchronous servers and trainers in Perl, which tell of a loss in words of their own.
use strict;
use IO::Socket::INET;
use Time::HiRes qw(clock_gettime sleep CLOCK_MONOTONIC);

$| = 1;
my $is_culprit = $ENV{PSRUN_NAME} eq $ENV{CULPRIT};
my ($fault, $pace) = split /-/, $ENV{FAULT};
my $manner = $is_culprit ? $pace : $ENV{VICTIMS};
my @peers;

if ($ENV{PSRUN_ROLE} eq "pserver") {
    my $listener = IO::Socket::INET->new(LocalAddr => $ENV{PSRUN_ENDPOINT}, Listen => 9, Reuse => 1);
    push @peers, scalar $listener->accept for 1 .. $ENV{TRAINER_NUM};
} else {
    for my $endpoint (split /,/, $ENV{ENDPOINTS}) {
        my $peer;
        sleep 0.02 until $peer = IO::Socket::INET->new($endpoint);
        push @peers, $peer;
    }
}

eval {
    for (my $step = 0; ; $step++) {
        print "step $step\n" if $step % 20 == 0;
        sleep rand 0.004;
        if ($is_culprit && $step >= 3 && -e "strike") {
            open my $struck, ">", "struck";
            syswrite $struck, clock_gettime(CLOCK_MONOTONIC);
            kill uc $fault, $$ if $fault eq "kill" || $fault eq "segv";
            die "the gradient has the wrong shape";
        }
        print $_ "$step\n" for @peers;
        defined readline $_ or die "no answer in step $step" for @peers;
    }
};
print STDERR $@ if $manner ne "silent";
close $_ for @peers;
sleep 0.1 + rand 1.4 if $manner eq "slow";
exit 1;
