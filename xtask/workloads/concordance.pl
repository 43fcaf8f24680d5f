# Counts which words follow which, in hashes that keep growing. Usage: perl concordance.pl TEXT
use strict;
use warnings;

my (%followers, $doubled);
while (my $line = <>) {
    my $previous = '';
    for my $word (split ' ', $line) {
        $followers{$previous}{$word}++;
        $previous = $word;
    }
    $doubled += () = $line =~ /(\w)[aeiou]\1/g;
}
my %variety = map { $_ => scalar keys %{ $followers{$_} } } keys %followers;
my @ranked = sort { $variety{$b} <=> $variety{$a} or $a cmp $b } keys %variety;
print "$doubled\n";
print join(' ', $_, (sort keys %{ $followers{$_} })[0]), "\n" for @ranked;
