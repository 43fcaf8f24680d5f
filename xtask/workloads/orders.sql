-- Loads a table of orders, indexes it, and runs grouping, joining and updating queries.
PRAGMA synchronous = OFF;
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER, code TEXT);
INSERT INTO orders
  SELECT value, value * 7919 % 200003, value * value % 99991, hex(value * 48271 % 2147483647)
  FROM generate_series(1, @SIZE@);
CREATE INDEX by_customer ON orders (customer);
CREATE INDEX by_code ON orders (code);
SELECT max(total), count(*) FROM (SELECT sum(cents) AS total FROM orders GROUP BY substr(code, 1, 8));
SELECT sum(later.cents) FROM orders JOIN orders AS later ON later.id = orders.customer + orders.cents;
UPDATE orders SET cents = cents + length(code) WHERE code LIKE '%37%';
SELECT sum(cents) FROM orders;
