# Counts with two workers that it reaches over loopback TCP.
workers <- parallel::makeCluster(2)
number <- 0
repeat {
    stopifnot(unlist(parallel::parLapply(workers, rep(-number, 4), abs)) == number)
    cat(number, "\n", sep = "")
    file.create("ready")
    Sys.sleep(0.005)
    if (file.exists("go")) break
    number <- number + 1
}
parallel::stopCluster(workers)
cat("ok\n")
