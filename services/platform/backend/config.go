package backend

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

// NoSettings refuses a provider section, at path in the shoot, for a back-end that would ignore it.
func NoSettings(path string, config *structpb.Struct) error {
	settings := slices.DeleteFunc(slices.Sorted(maps.Keys(config.GetFields())), func(name string) bool {
		return name == "apiVersion" || name == "kind"
	})
	if len(settings) == 0 {
		return nil
	}
	return fault.Because(fault.ConfigurationProblem, "%s: this back-end has no settings; remove %s", path, strings.Join(settings, ", "))
}
