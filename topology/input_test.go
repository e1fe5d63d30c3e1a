package topology_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"github.com/relbus/relbus/topology"
)

var samples = []string{"version1.yaml", "version1.json", "emulator.json", "arm.json", "definitions.json"}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for _, name := range samples {
		clean := sample(t, name)
		variants := map[string]string{"Windows": windows(clean)}
		var wide []byte
		for _, unit := range utf16.Encode([]rune(windows(clean))) {
			wide = binary.LittleEndian.AppendUint16(wide, unit)
		}
		variants["UTF-16"] = string(wide)
		variants["key case"] = regexp.MustCompile(`(?i)\b(name|properties|type|queues|topics|rules|resources|version)"?:`).ReplaceAllStringFunc(clean, strings.ToUpper)
		if name == "version1.yaml" || name == "version1.json" { // The "type" of a typed value is data.
			variants["key case"] = strings.NewReplacer(" TYPE:", " type:", `"TYPE":`, `"type":`).Replace(variants["key case"])
		}
		if strings.HasSuffix(name, ".json") {
			variants["comments"] = "/* a\n * b */" + strings.ReplaceAll(clean, ",\n", ", // \"c\n")
			variants["trailing commas"] = regexp.MustCompile(`([^\s{\[])(\n\s*[}\]])`).ReplaceAllString(clean, "$1,$2")
		}
		for variant, text := range variants {
			t.Run(name+"/"+variant, func(t *testing.T) { wantEqual(t, parse(t, text, nil).Topology, parse(t, clean, nil).Topology) })
		}
	}
}

func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	const yaml = "version: 1\nqueues:\n"
	variables := func(first, each string, n int) string {
		return fmt.Sprintf(`{"variables": {"v0": %s, %s}, "resources": [{"type": "Microsoft.ServiceBus/namespaces/queues", "name": "n/q", "properties": "[variables('v%d')]"}]}`,
			first, numbered(`"v%[2]d": `+each+",", n), n)
	}
	const namespace = `{"type": "Microsoft.ServiceBus/namespaces", "name": "n", "copy": {"name": "c", "count": 800}, "resources": [`
	for name, c := range map[string][2]string{
		"size":           {strings.Repeat(" ", topology.MaxFileSize+1), "the limit is 32 MiB"},
		"YAML size":      {yaml + strings.Repeat("#", 1<<20), "the limit for YAML is 1 MiB"},
		"JSON depth":     {strings.Repeat("[", 1_000_000), "nest more than 64 deep"},
		"flow depth":     {yaml + strings.Repeat(" [", 10_000), "nest more than 64 deep"},
		"block depth":    {yaml + strings.Repeat("- ", 10_000) + "x", "nest more than 64 deep"},
		"JSON keys":      {"{" + numbered(`"k%d": %d,`, 1001) + "}", "more than 1000 keys"},
		"YAML keys":      {numbered("k%d: %d\n", 1001), "more than 1000 keys"},
		"empty values":   {yaml + strings.Repeat("-\n", 1100), "1000 values are left empty"},
		"long key":       {strings.Repeat("k", 2000) + ": 1", "more than 1024 bytes"},
		"alias bomb":     {"a0: &a0 [x]\n" + numbered("a%[2]d: &a%[2]d [*a%[1]d, *a%[1]d, *a%[1]d]\n", 30), "aliases add more than 8 MiB"},
		"alias chain":    {"a0: &a0 [x]\n" + numbered("a%[2]d: &a%[2]d [*a%[1]d]\n", 100), "nest more than 64 deep"},
		"alias circle":   {"version: &a [*a]", `no anchor "a"`},
		"doubled text":   {variables(`"xx"`, `"[concat(variables('v%[1]d'), variables('v%[1]d'))]"`, 50), "expands to more than 256 MiB"},
		"doubled lists":  {variables(`[]`, `["[variables('v%[1]d')]", "[variables('v%[1]d')]"]`, 50), "expands to more than 256 MiB"},
		"long chain":     {variables(`{}`, `"[variables('v%[1]d')]"`, 900), "nest more than 256 deep"},
		"vast padding":   {variables(`"[padLeft('', 9000000000000000000)]"`, "", 0), "expands to more than 256 MiB"},
		"loops in loops": {`{"resources": [` + strings.Repeat(namespace, 5) + strings.Repeat("]}", 6), "expands to more than 256 MiB"},
	} {
		t.Run(name, func(t *testing.T) { wantProblems(t, refusal(t, c[0], nil).Problems, c[1]) })
	}

	problems := refusal(t, yaml+strings.Repeat("- q\n", 3000), nil).Problems
	wantProblems(t, problems[1000:], "only 1000 are listed")
}

func TestLoadOfAMissingFile(t *testing.T) {
	if _, err := topology.Load("testdata/absent.yaml", nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if _, err := topology.Load("testdata/arm.json", &topology.Options{ParametersFile: "testdata/absent.json"}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("parameters: got %v", err)
	}
}

// checkAnyInput wants printable problems, and that what is accepted survives being written.
func checkAnyInput(t *testing.T, text string) { checkAnyFile(t, "f", text) }

func checkAnyFile(t *testing.T, name, text string) {
	var problems []topology.Problem
	file, err := topology.Parse(name, []byte(text), nil)
	if located, ok := errors.AsType[*topology.Error](err); ok {
		problems = slices.Concat(located.Problems, located.Warnings)
	} else if err != nil {
		t.Fatal(err)
	} else {
		problems = file.Warnings
		data, _, err := topology.Marshal(file.Topology, topology.YAML, nil)
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, parse(t, string(data), nil).Topology, file.Topology)
	}
	for _, problem := range problems {
		if strings.ContainsFunc(problem.String(), unicode.IsControl) || problem.Place.File == "" {
			t.Errorf("unprintable or without a place: %q", problem)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range samples {
		f.Add(sample(f, name))
	}
	f.Fuzz(checkAnyInput)
}

func FuzzYAML(f *testing.F) {
	f.Add("- &a {name: q, metadata: {a: !!str 1}}\n- <<: *a\n  ? name\n  : |-\n    r\n")
	f.Fuzz(func(t *testing.T, queues string) { checkAnyInput(t, "version: 1\nqueues:\n"+queues) })
}

func FuzzARMExpression(f *testing.F) {
	for expression := range expressions {
		f.Add(expression)
	}
	f.Fuzz(func(t *testing.T, expression string) { checkAnyInput(t, templateOf(expression)) })
}
