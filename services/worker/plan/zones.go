// Package plan decides, with no side effects, which machines a shoot should have.
package plan

import (
	"strconv"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// Share is what zone i of n gets of a total. Earlier zones get the remainder.
func Share(total, i, n int) int {
	if i < total%n {
		return total/n + 1
	}
	return total / n
}

// BudgetShare is zone i's part of maxSurge or maxUnavailable, for a manager that budgets each zone by itself.
// A percentage is weighted by the zone's share of total: the pool's maximum for surge, its minimum otherwise.
func BudgetShare(budget string, total, i, n int) string {
	if value := intstr.Parse(budget); value.Type == intstr.Int {
		return strconv.Itoa(Share(value.IntValue(), i, n))
	}
	if total%n == 0 {
		return budget
	}
	weighted := scale(budget, 100, false) * Share(total, i, n) * n
	return strconv.Itoa((weighted+total-1)/total) + "%"
}

// Budget turns a pool's maxSurge and maxUnavailable into machines. They are never both zero.
func Budget(maxSurge, maxUnavailable string, desired int) (surge, unavailable int) {
	surge, unavailable = scale(maxSurge, desired, true), scale(maxUnavailable, desired, false)
	if surge == 0 && unavailable == 0 {
		return 0, 1
	}
	return surge, unavailable
}

// scale relies on the API, which admits only digits with or without a percent sign.
func scale(budget string, total int, roundUp bool) int {
	machines, _ := intstr.GetScaledValueFromIntOrPercent(new(intstr.Parse(budget)), total, roundUp)
	return machines
}
