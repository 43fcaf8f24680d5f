import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.TreeMap;

/** Creates, sorts and totals payments, which keeps the collector busy. Usage: java Ledger ROUNDS */
public class Ledger {
    record Payment(String account, long cents) {}

    public static void main(String[] arguments) {
        SplittableRandom random = new SplittableRandom(7);
        for (int round = 0; round < Integer.parseInt(arguments[0]); round++) {
            List<Payment> payments = new ArrayList<>();
            for (int i = 0; i < 300_000; i++) {
                payments.add(new Payment("account " + random.nextInt(80_000), random.nextLong(1_000_000)));
            }
            payments.sort(Comparator.comparingLong(Payment::cents));
            TreeMap<String, Long> balances = new TreeMap<>();
            payments.forEach(payment -> balances.merge(payment.account(), payment.cents(), Long::sum));
            System.out.println(balances.size() + " " + balances.firstEntry());
        }
    }
}
