# Works out each group's mean from the noisy sums, and compares it with the one in the results.
sums <- read.csv("sums.csv", encoding = "UTF-8", colClasses = c(group = "character"), na.strings = NULL)
results <- read.csv("results.csv", encoding = "UTF-8", colClasses = c(group = "character"), na.strings = NULL)

total <- function(name) aggregate(value ~ measure + outcome + period + group + low + high, sums[sums$sum == name, ], sum)
means <- merge(total("w*p"), total("w"), by = c("measure", "outcome", "period", "group", "low", "high"))
means$mean <- with(means, pmin(pmax((low + high) / 2 + (high - low) / 2 * value.x / value.y, low), high))

stated <- results[results$statistic == "mean", ]
stated$period <- ave(seq_len(nrow(stated)), stated$measure, stated$outcome, stated$group, FUN = seq_along)
means$period <- ave(means$period, means$measure, FUN = function(period) period - min(period) + 1)
both <- merge(means, stated[!is.na(stated$value), ], by = c("measure", "outcome", "period", "group"))
print(both[c("measure", "outcome", "period", "group", "mean", "value")], row.names = FALSE)
stopifnot(nrow(both) > 0, isTRUE(all.equal(both$mean, both$value)))
